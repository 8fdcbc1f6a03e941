"""The files of MXNet, Core ML and PyTorch, as far as they are handled without their frameworks."""

import pickle
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from model_kit import IS_RELAY, refusal

from relaywatch.errors import UsageError
from relaywatch.sweep.plan.discover import find_models
from relaywatch.sweep.plan.files import model_files


def checkpoint(prefix, *epochs):
    Path(f"{prefix}-symbol.json").write_text('{"nodes": []}')
    for epoch in epochs:
        Path(f"{prefix}-{epoch:04}.params").write_bytes(b"\x12\x01" + bytes(30))


def archive(name, member):
    with zipfile.ZipFile(name, "w") as file:
        file.writestr(member, "pt2")


def test_either_file_of_a_checkpoint_leads_to_the_other():
    checkpoint("res-net-50", 7)
    both = [Path("res-net-50-symbol.json"), Path("res-net-50-0007.params")]
    assert [model_files(path) for path in both] == [both, both]


def test_a_checkpoint_with_a_missing_file_or_a_choice_of_epochs_is_refused():
    checkpoint("many", 9, 10000)
    checkpoint("none")
    with pytest.raises(UsageError, match=r"2 epochs.*many-10000\.params"):
        model_files(Path("many-symbol.json"))
    assert "no PREFIX-NNNN.params" in refusal("none-symbol.json")
    Path("many-symbol.json").unlink()
    assert "no PREFIX-symbol.json" in refusal("many-0009.params")


def test_a_sweep_finds_each_model_once_and_a_checkpoint_by_its_last_epoch():
    checkpoint("net", 1, 2)
    archive("a.pt2", "a/archive_format")
    Path("b.mlmodel").write_bytes(b"\x08\x01")
    Path("c.mlpackage/Data/x").mkdir(parents=True)
    Path("c.mlpackage/Data/x/model.mlmodel").write_bytes(b"\x08\x01")
    found = find_models([Path()])
    assert sorted(found.models) == ["a.pt2", "b.mlmodel", "c.mlpackage", "net-0002.params"]
    assert [path.name for path in found.passed_over] == ["net-0001.params"]


def test_a_format_that_this_tvm_cannot_import_is_refused_with_the_reason():
    if IS_RELAY:
        archive("a.pt2", "a/archive_format")
        assert "Only Relax imports" in refusal("a.pt2")
    else:
        checkpoint("net", 0)
        Path("b.mlmodel").write_bytes(b"\x08\x01")
        assert "Only Relay imports MXNet" in refusal("net-symbol.json")
        assert "Only Relay imports Core ML" in refusal("b.mlmodel")


@pytest.mark.skipif(IS_RELAY or bool(find_spec("torch")), reason="needs Relax and no PyTorch")
def test_an_exported_program_needs_permission_and_then_pytorch():
    archive("a.pt2", "a/archive_format")
    assert "--allow-code" in refusal("a.pt2")
    assert "relaywatch[torch]" in refusal("a.pt2", "--allow-code")


def test_a_pickle_or_a_truncated_file_is_not_taken_for_an_exported_program():
    archive("saved.pt2", "saved/data.pkl")
    Path("plain.pt2").write_bytes(pickle.dumps({}))
    for name in ("saved.pt2", "plain.pt2"):
        assert "looks like a pickle" in refusal(name, "--allow-code")
    Path("cut.pt2").write_bytes(Path("saved.pt2").read_bytes()[:40])
    assert "truncated" in refusal("cut.pt2", "--allow-code")
