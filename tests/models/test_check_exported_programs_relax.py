"""Files from `torch.export.save`, against PyTorch."""

import zipfile

import numpy as np
import pytest
from model_kit import FAULTS, assert_matches_its_framework, framework, quick_check, refusal

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    module = framework("torch")
    module.manual_seed(0)
    return module


def save(torch, model, shape, dynamic=None):
    shapes = dynamic and (dynamic,)
    program = torch.export.export(model.eval(), (torch.randn(shape),), dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")
    return "model.pt2", "--allow-code"


def test_a_dynamic_program_agrees_with_pytorch_and_a_fault_is_blamed_on_its_pass(torch):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU())
    file = save(torch, model, (2, 3, 5, 5), {0: torch.export.Dim("batch", max=6)})
    result = quick_check(*file, "--batch", "4")
    assert_matches_its_framework(result)
    assert "float32[4, 3, 5, 5]" in result.err and "agrees with PyTorch" in result.err

    np.save("x.npy", np.random.default_rng(0).standard_normal((3, 3, 5, 5)))
    result = quick_check(*file, "--inputs", "x.npy", "--passes", f"{FAULTS}:MixBatchOnce")
    assert result.blame == ("drift", "MixBatchOnce")
    assert "from 1 to 6, not 7" in refusal(*file, "--batch", "7")


def test_an_argument_that_the_importer_ignores_is_laid_on_the_importer(torch):
    file = save(torch, torch.nn.AvgPool2d(2, divisor_override=3), (2, 1, 4, 4))
    assert quick_check(*file).blame == ("drift", "input")
    assert "batch size is fixed" in refusal(*file, "--batch", "3")


def test_a_size_that_a_derived_dimension_cannot_have_is_refused(torch):
    file = save(torch, torch.nn.ReLU(), (2, 8), {1: 4 * torch.export.Dim("quarter", max=9)})
    assert "cannot be 10" in refusal(*file, "--shape", "2x10")


def test_a_file_is_loaded_only_with_permission_and_a_damaged_one_is_refused(torch):
    with zipfile.ZipFile("model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
    assert "give --allow-code" in refusal("model.pt2")
    assert "cannot load model.pt2" in refusal("model.pt2", "--allow-code")
