"""Settings, folders of models, and the files that go with a run."""

from pathlib import Path

import pytest
from models.model_kit import framework
from sweep_kit import SCRIPT, write_onnx

from relaywatch import UsageError
from relaywatch.sweep.plan.axes import Setting, parse_settings
from relaywatch.sweep.plan.discover import find_models
from relaywatch.sweep.plan.files import model_files, python_files, unpack
from relaywatch.sweep.results.folder import SweepFolder
from relaywatch.sweep.results.runs import RunVerdict, SweepRun


def write(files):
    unpack({name: text.encode() for name, text in files.items()}, Path())


def test_lists_may_have_ranges_spaces_and_repeats():
    found = parse_settings(batch=["8, 1", "1-2"], layout=["none,nhwc"])
    assert [(s.layout, s.batch) for s in found] == [
        (layout, batch) for layout in (None, "NHWC") for batch in (1, 2, 8)
    ]


@pytest.mark.parametrize(
    "targets",
    [
        ["llvm", "cuda"],
        ["llvm -mattr=+avx2,+fma", "llvm -keys=cpu,arm_cpu", "nvidia/nvidia-a100"],
        ['{"kind": "llvm", "mattr": ["+avx2", "+fma"]}', "llvm -mcpu=skylake", "c"],
    ],
)
def test_targets_are_split_only_between_targets(targets):
    assert [s.target for s in parse_settings(target=[",".join(targets)])] == targets


def test_a_folder_gives_its_models_and_none_of_its_other_files():
    models = {"a.onnx": "", "deep/b.py": SCRIPT, "m.json": '{"root_index": 1}'}
    others = {"export.py": "import torch", "config.json": "{}", "a.weights.h5": "", "README": "x"}
    others |= {".cache/c.onnx": "", "run/journal.jsonl": "", "run/repro.py": SCRIPT}
    saved = {"tf/saved_model.pb": "x", "tf/variables/v.index": "x", "tf/assets/d.onnx": ""}
    write({f"zoo/{name}": text for name, text in (models | others | saved).items()})
    Path("zoo/loop").symlink_to(".")
    zoo = find_models([Path("zoo"), Path("zoo/deep/../a.onnx")])
    assert list(zoo.models) == [*models, "tf"]
    assert [path.name for path in zoo.passed_over] == ["config.json", "export.py"]
    assert set(model_files(zoo.models["tf"])) == {Path("zoo", name).absolute() for name in saved}


def test_models_of_one_name_are_told_apart():
    assert list(find_models([Path("a/m.onnx"), Path("b/m.onnx"), Path("n.onnx")]).models) == [
        "a/m.onnx",
        "b/m.onnx",
        "n.onnx",
    ]
    names = ["a/m", "a-m", "a m", "..", "é" * 300]
    places = {SweepFolder.place_of(SweepRun(name, Setting(), RunVerdict.CLEAN)) for name in names}
    assert len(places) == len(names)
    assert all(len(place) < 120 and place.count("/") == 2 and ".." not in place for place in places)


def test_a_script_goes_with_the_files_beside_it_that_it_imports():
    write({"p.py": "import os, a", "a.py": "from b.c import d", "b/c.py": "import p", "z.py": ""})
    assert python_files(Path("p.py")) == [Path("p.py"), Path("a.py"), Path("b/c.py")]


@pytest.mark.frameworks
def test_an_onnx_model_goes_with_its_external_data_and_no_other_file(tmp_path):
    (tmp_path / "zoo").mkdir()
    write_onnx(path := tmp_path / "zoo" / "m.onnx")
    assert model_files(path) == [path, path.with_name("weights.bin")]
    model = framework("onnx").load(str(path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../notes.txt"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(UsageError, match="external data outside its folder"):
        model_files(path)


def test_files_from_a_worker_stay_in_their_folder(tmp_path):
    for name in ("../outside", str(tmp_path / "outside")):
        with pytest.raises(UsageError, match="Refusing to write"):
            unpack({name: b""}, tmp_path / "run")
    assert not (tmp_path / "outside").exists()
