import importlib
import sys
from pathlib import Path

import pytest

from lira_pl.adapters.user_code import code_digest
from lira_pl.storage.hashing import file_digest

FILES = {
    "idea.py": "import numpy, importlib\nfrom parts.base import Base\nclass Idea(Base):\n"
    "    def fit(self):\n        import late\n        importlib.import_module('named')\n",
    "parts/__init__.py": "",
    "parts/base.py": "from .deep.scale import SCALE\nfrom . import sibling\nclass Base: ...\n",
    "parts/sibling.py": "",
    "parts/deep/scale.py": "SCALE = 1\n",
    "late.py": "import parts.deep.later\n",
    "parts/deep/later.py": "",
    "named.py": "",
    "alone.py": "import torch, lira_pl.adapters\nclass Alone: ...\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith(("idea", "parts", "alone"))]:
        del sys.modules[name]


def test_editing_any_imported_file_changes_the_digest_and_no_other_does(project):
    kind = importlib.import_module("idea").Idea
    for name, text in FILES.items():
        before = code_digest(kind)
        Path(name).write_text(text + "EDITED = True\n")
        assert (code_digest(kind) == before) == (name == "alone.py"), name
    assert "late" not in sys.modules


def test_a_single_file_keeps_the_digest_that_stored_results_have(project):
    assert code_digest(importlib.import_module("alone").Alone) == file_digest(Path("alone.py"))
