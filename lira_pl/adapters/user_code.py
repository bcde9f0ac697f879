"""The source files behind a user's adapter, so that editing any of them gives new results."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from lira_pl.storage.hashing import file_digest, fingerprint

_INSTALLED = {"site-packages", "dist-packages"}


def code_digest(kind: type) -> str | None:
    """A hash of the class's module, and of the user's modules that it imports, even indirectly.

    Imports are read from the source, so that one inside a function counts before it has run.
    A class that was typed into a notebook has no file, and so no digest.
    """
    own_package = kind.__module__.partition(".")[0]
    digests: dict[str, str] = {}
    waiting, seen = [base.__module__ for base in kind.__mro__], set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        top = name.partition(".")[0]
        if top == "lira_pl" or not (file := _file_of(name)):
            continue
        if top == own_package or not _is_installed(file):
            digests[name] = file_digest(file)
            waiting += _imports(file, name)
    if len(digests) > 1:
        return fingerprint(digests)
    return next(iter(digests.values()), None)


def _is_installed(file: Path) -> bool:
    return bool(_INSTALLED & set(file.parts)) or file.is_relative_to(sysconfig.get_path("stdlib"))


def _file_of(name: str) -> Path | None:
    origin = getattr(sys.modules.get(name), "__file__", None)
    origin = origin or getattr(_find(name), "origin", None)
    return Path(origin) if origin and Path(origin).is_file() else None


def _find(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec`, without importing the packages around the module."""
    parent, _, last = name.rpartition(".")
    if not parent:
        with suppress(ImportError, ValueError):
            return importlib.util.find_spec(name)
        return None
    folders = getattr(_find(parent), "submodule_search_locations", None)
    # A folder without an __init__.py looks for its parent among the imported modules.
    return PathFinder.find_spec(last, list(folders)) if folders and last else None


def _imports(file: Path, module: str) -> Iterator[str]:
    """Every name in the file's imports that could be a module, and the packages around it."""
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    names = [module]
    with suppress(SyntaxError, ValueError):  # A compiled extension has no source to read.
        for node in ast.walk(ast.parse(file.read_bytes())):
            with suppress(ImportError):  # A relative import outside any package.
                names += [importlib.util.resolve_name(one, package) for one in _imported_by(node)]
    for name in names:
        parts = name.split(".")
        yield from (".".join(parts[: length + 1]) for length in range(len(parts)))


def _imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module, names, level):
            start = "." * level + (f"{module}." if module else "")
            return [start + alias.name for alias in names]
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            return [name] if ast.unparse(function).endswith(("import_module", "__import__")) else []
    return []
