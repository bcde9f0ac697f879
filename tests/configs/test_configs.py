"""Every shipped experiment, through the command that its own header names."""

import re
from pathlib import Path

import pytest

from lira_pl.configs import FOLDER
from lira_pl.sources.description import BENCHMARKS
from lira_pl.storage.yaml_files import read_yaml
from tests.helpers import encoder_adapter, rows, write_shapes

SMALL = {
    "eval": "--shots 2 --seeds 1 --views 1",
    "train": "--shots 2 --seeds 1",
    "overlap": "",
    "train-encoder": "--batch-size 6 --epochs 1 --prototypes 16",
    "calibrate": "--shots 1 2 --episodes 1",
}
CONFIGS = [
    *sorted(FOLDER.glob("experiments/**/*.yaml")),
    *sorted(FOLDER.glob("calibration/*.yaml")),
]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_config_runs(lira, config, vit, tmp_path):
    command, name = re.search(r"#   lira (\S+) --config (\S+)", config.read_text("utf-8")).groups()
    assert config.as_posix().endswith(name)
    settings = read_yaml(config)
    if command in ("eval", "train", "overlap"):
        assert set(
            [settings["data"]] if isinstance(settings["data"], str) else settings["data"]
        ) <= set(BENCHMARKS)
    if "encoder_adapter" in settings:
        encoder_adapter(vit, "bottleneck", trained=True).save(Path(settings["encoder_adapter"]))
    write_shapes(tmp_path / "shapes", val=2)
    if command == "calibrate":  # It refuses a pool with no errors to learn from.
        for image in sorted(tmp_path.glob("shapes/train/red/*"))[:2]:
            image.rename(tmp_path / "shapes/train/blue" / f"stray-{image.name}")
    lira(f"{command} --config {name} --data shapes {SMALL[command]} --backbone", vit)
    out = Path(settings["out"])
    assert out.is_file() or len(
        rows(out / ("overlap.csv" if command == "overlap" else "results.csv"))
    ) >= len(settings.get("methods", "1"))
