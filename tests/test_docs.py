"""Every example in the manual, in order, on tiny images and a tiny backbone."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from lira_pl import cli
from lira_pl.encoders.backbone import Backbone
from tests.helpers import REPOSITORY, write_shapes

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
SMALL = {
    "shots": [2],
    "seeds": [1],
    "episodes": 1,
    "batch_size": 6,
    "epochs": 1,
    "wandb": "disabled",
    "download": False,
}


def examples(page):
    return re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.fixture
def small_world(vit, tmp_path, monkeypatch):
    source = write_shapes(tmp_path / "source", train=10, test=2, val=2)
    places = [
        "photos",
        "DATA/eurosat/2750",
        "DATA/caltech-101/101_ObjectCategories",
        "DATA/leaves/photos",
    ]
    for place in [*places, "generic_photos"]:
        shutil.copytree(source / "train", place)
    Path("DATA/leaves/photos/red").rename("DATA/leaves/photos/acer")
    shutil.copytree(source / "test", "new_photos")
    shutil.copytree(source / "val", "checked_photos")
    find, parse = Backbone.find, cli.parse

    def parse_small(arguments):
        command, settings = parse(arguments)
        if "--config" in arguments and len(settings.data) > 1:
            settings.data = ["eurosat"]
        if command != "adapt":
            vars(settings).update(
                {key: value for key, value in SMALL.items() if hasattr(settings, key)}
            )
        return command, settings

    monkeypatch.setattr(Backbone, "find", lambda _, cache: find(str(vit), cache))
    monkeypatch.setattr(cli, "parse", parse_small)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.usefixtures("small_world", "no_report")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page):
    names = {}  # A page's examples continue one another.
    for language, text in examples(page):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text, "utf-8")
        elif language == "python":
            exec(text, names)
        else:
            for line in text.replace("\\\n", "").splitlines():
                words = shlex.split(
                    re.sub(r"^python (eval|train)\.py", r"lira \1", line), comments=True
                )
                assert words[0] == "lira"
                assert cli.main(words[1:]) == 0, line


@pytest.mark.parametrize(
    "page", [*PAGES, REPOSITORY / "CONTRIBUTING.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert heading in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*pytest.*$", PAGES[0].read_text("utf-8"), re.M)
    assert command in (REPOSITORY / ".ci/run").read_text()
