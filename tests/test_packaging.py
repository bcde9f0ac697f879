import os
import shutil
import sys
import sysconfig
import tomllib
from pathlib import Path

from tests.helpers import REPOSITORY, rows, run


def test_every_package_is_listed():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))
    folders = os.walk(REPOSITORY / "lira_pl", followlinks=True)
    found = [Path(folder) for folder, _, files in folders if "__init__.py" in files]
    names = {".".join(folder.relative_to(REPOSITORY).parts) for folder in found}
    assert set(project["tool"]["setuptools"]["packages"]) == names


def test_the_wheel_installs_one_name_and_runs_without_the_links(bank, tmp_path):
    copy = tmp_path / "checkout"
    for name in ("lira_pl", "datamodules", "callbacks", "configs"):
        shutil.copytree(
            REPOSITORY / name,
            copy / name,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    for name in ("datamodules", "callbacks", "configs"):  # As Windows checks them out.
        (copy / "lira_pl" / name).unlink()
        (copy / "lira_pl" / name).write_text(f"../{name}")
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        "site",
        copy,
    )
    shutil.rmtree(copy)
    assert {path.name.split("-")[0] for path in Path("site").iterdir()} == {"bin", "lira_pl"}
    # -S leaves out the editable install, so the checkout cannot stand in for a missing file.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    arguments = [
        "eval",
        "--config",
        "configs/experiments/gate.yaml",
        "--data",
        bank,
        "--shots",
        1,
        "--wandb",
        "disabled",
    ]
    run(sys.executable, "-S", "site/bin/lira", *arguments, env=os.environ | {"PYTHONPATH": path})
    assert len(rows("runs/gate/results.csv")) == 9
    assert Path("runs/gate/report.html").exists()
