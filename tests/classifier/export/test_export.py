"""Whole exports on tiny backbones, run by the manual's own script."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import pytest
import tifffile
from PIL import ExifTags, Image

from lira_pl import FewShotClassifier
from lira_pl.classifier.export import onnx_file
from tests.encoders.conftest import dino, siglip  # noqa: F401
from tests.helpers import REPOSITORY, encoder_adapter, picture, rows, run

OWN_ADAPTERS = """
from lira_pl.adapters.zero_shot import ZeroShot

class WithABranch(ZeroShot):
    def logits(self, queries):
        return logits if (logits := super().logits(queries)).max() > 0 else -logits

class OfTheWholeBatch(ZeroShot):
    def logits(self, queries):
        return (logits := super().logits(queries)) - logits.mean(0)
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """The command that runs the manual's script where only its three packages can be imported."""
    folder = tmp_path_factory.mktemp("bare")
    for package in map(distribution, ("onnxruntime", "numpy", "pillow")):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (folder / name).symlink_to(package.locate_file(name))
    page = (REPOSITORY / "docs/export.md").read_text("utf-8")
    script = re.search(r"```python\n(# classify\.py\n.*?)```", page, re.S)[1]
    absent = "from importlib.util import find_spec\nassert not any(map(find_spec, ['torch', 'lira_pl']))\n"
    (folder / "classify.py").write_text(absent + script, "utf-8")
    return [sys.executable, "-S", "-E", folder / "classify.py"]


@pytest.fixture
def files(tmp_path):
    """Images as people save them, in colours between those of the classes."""
    (folder := tmp_path / "files").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture((120, 35, 125), 3).resize((640, 450)).save(folder / "turned.jpg", exif=exif)
    cutout = picture((20, 110, 130), 9).resize((64, 43))
    cutout.putalpha(Image.linear_gradient("L").resize(cutout.size))
    cutout.save(folder / "transparent.png")
    picture((120, 105, 35), 20).quantize(4).save(folder / "palette.gif", transparency=0)
    picture((220, 30, 30), 1).convert("CMYK").save(folder / "print.tif")
    picture((90, 90, 90), 5).convert("L").resize((21, 30)).save(folder / "grey.png")
    return sorted(folder.iterdir())


@pytest.fixture
def exports_alike(lira, files, bare_python):
    """Export model.safetensors, compare the script with `lira predict`, and return the metadata."""

    def check(*flags):
        assert "differ by at most" in lira("export model.safetensors", *flags)
        lira("predict model.safetensors --precision float32", *files)
        lines = run(*bare_python, "model.onnx", *files).splitlines()
        for line, row in zip(lines, rows("predictions.csv"), strict=True):
            _, predicted, confidence, novelty, decision = line.split("\t")
            assert (predicted, decision) == (row["predicted"], row["decision"])
            assert float(confidence) == pytest.approx(float(row["confidence"]), abs=1e-3)
            expected = float(row["novelty"] or "nan")
            assert float(novelty) == pytest.approx(expected, abs=1e-3, rel=1e-3, nan_ok=True)
        return {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}

    return check


def shape_of(value):
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


def test_a_vit_with_an_encoder_adapter(lira, shapes, vit, exports_alike, tmp_path):
    encoder_adapter(vit, "lora", trained=True).save(Path("inner.safetensors"))
    lira("adapt --data shapes --method tip++ --encoder-adapter inner.safetensors --backbone", vit)
    metadata = exports_alike("--check-on", shapes / "test")
    assert json.loads(metadata["classes"]) == ["blue", "green", "red"]
    assert json.loads(metadata["resize"])["mode"] == "squash"
    assert (metadata["format_version"], metadata["backbone"]) == ("1", vit.name)

    onnx.checker.check_model(model := onnx.load("model.onnx"), full_check=True)
    assert {one.name: shape_of(one) for one in [*model.graph.input, *model.graph.output]} == {
        "images": ["N", 32, 32, 3],
        "probabilities": ["N", 3],
        "novelty": ["N"],
        "decision": ["N"],
    }
    weights = [one.raw_data for one in model.graph.initializer if len(one.raw_data) > 1000]
    assert len(set(weights)) == len(weights) > 8  # The tower runs twice, and is stored once.
    content = Path("model.onnx").read_bytes()
    for private in (tmp_path.parent, REPOSITORY, sys.prefix, '.py", line', "pkg.torch"):
        assert str(private).encode() not in content
    assert "onnxruntime" not in sys.modules  # Here, nothing would have stopped its telemetry.


def test_a_resnet_from_names_alone_with_its_own_crop(lira, resnet, exports_alike):
    lira("adapt --classes blue green crème --framing native --backbone", resnet)
    metadata = exports_alike()
    assert json.loads(metadata["resize"])["mode"] == "crop"
    assert metadata["novelty_threshold"] == "null"


def test_joined_encoders_of_two_sizes_with_a_pile(lira, shapes, siglip, dino, exports_alike):  # noqa: F811
    backbone = f"{siglip}+{dino}"
    lira(
        "adapt --data shapes --unlabelled shapes/test --framing native --backbone",
        backbone,
    )
    assert json.loads(exports_alike()["resize"])["mode"] == "none"
    assert shape_of(onnx.load("model.onnx").graph.input[0]) == ["N", "H", "W", 3]


def test_a_library_tower_with_padding_replaces_an_export(lira, shapes, unusual_vit, exports_alike):
    Path("model.onnx").write_bytes(onnx_file.serialised(onnx.ModelProto(), {}))
    lira("adapt --data shapes --framing pad --backbone", unusual_vit)
    assert json.loads(exports_alike()["resize"])["mode"] == "pad"


@pytest.mark.parametrize(
    ("kind", "message"),
    [("WithABranch", "no `if`"), ("OfTheWholeBatch", "gives other probabilities")],
)
def test_an_adapter_that_cannot_be_exported_leaves_the_earlier_file(
    lira, shapes, vit, monkeypatch, tmp_path, kind, message
):
    Path("own_export_adapters.py").write_text(OWN_ADAPTERS)
    monkeypatch.syspath_prepend(tmp_path)
    lira(f"adapt --data shapes --method own_export_adapters.{kind} --backbone", vit)
    Path("model.onnx").write_bytes(earlier := onnx_file.serialised(onnx.ModelProto(), {}))
    printed = lira("export model.safetensors --import own_export_adapters", status=1)
    assert message in printed
    assert len(printed.splitlines()) <= 3, printed
    assert Path("model.onnx").read_bytes() == earlier
    assert not list(tmp_path.glob("*.part"))


def test_what_is_refused_before_any_tracing(lira, shapes, vit, monkeypatch):
    features = np.eye(4, dtype=np.float32)
    FewShotClassifier("tip").fit(features, [0, 1, 2, 3], text_features=features).save("bare.st")
    assert "does not name their backbone" in lira("export bare.st", status=1)
    assert "32 wide" in lira("export bare.st --backbone", vit, status=1)

    lira("adapt --data shapes --backbone", vit)
    assert "ends in .onnx" in lira("export model.safetensors --out model.safetensors", status=1)
    for foreign in (b"notes", onnx.ModelProto(producer_name="pytorch").SerializeToString()):
        Path("theirs.onnx").write_bytes(foreign)
        assert "did not write" in lira("export model.safetensors --out theirs.onnx", status=1)
        assert Path("theirs.onnx").read_bytes() == foreign
    Path("broken.png").write_bytes(b"no image")
    assert "broken.png" in lira("export model.safetensors --check-on broken.png", status=1)
    monkeypatch.setattr(onnx_file, "_MOST_BYTES", 1000)
    assert "at most 2 GB" in lira("export model.safetensors", status=1)
    assert not Path("model.onnx").exists()


def test_the_script_stops_at_what_pillow_would_misread(lira, shapes, vit, bare_python):
    Path(shutil.copytree(vit, "clip"), "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    lira("adapt --data shapes --method zero-shot --backbone clip")
    assert "non-commercial use only" in lira("export model.safetensors")
    deep = np.random.default_rng(0).integers(4096, size=(40, 40, 3), dtype=np.uint16)
    bands = np.dstack([deep, deep[..., 0]]).astype(np.uint8)
    Path("deep.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite("deep.tif", deep, photometric="rgb")
    tifffile.imwrite("infrared.tif", bands, photometric="rgb")
    tifffile.imwrite("unnamed.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    tifffile.imwrite("stack.tif", bands.T, imagej=True, metadata={"axes": "ZYX"})
    for file in [*Path().glob("*.tif"), "deep.png"]:
        done = subprocess.run([*bare_python, "model.onnx", file], capture_output=True, text=True)
        assert (done.stdout, "not plain 8-bit" in done.stderr) == ("", True), file
