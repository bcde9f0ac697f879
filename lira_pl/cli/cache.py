"""`lira cache`."""

from lira_pl.errors import LiraError
from lira_pl.settings.encoders import Cache
from lira_pl.storage.cache import default_cache
from lira_pl.storage.cache_limit import (
    GIGABYTE,
    KINDS,
    LIMIT_VARIABLE,
    cached_files,
    delete,
    size_limit,
)

_MEGABYTE = 10**6


def run(settings: Cache) -> None:
    folder = settings.cache or default_cache()
    files = list(cached_files(folder))
    total = sum(file.size for file in files)
    if settings.clear:
        freed = delete(files)
        print(f"Deleted {_shown(freed)} of features from {folder}.")
        if freed < total and any(file.path.exists() for file in files):
            raise LiraError(f"Could not delete {_shown(total - freed)}. Check who may write there.")
        return
    print(f"The cache in {folder} holds {_shown(total)}.")
    for kind in KINDS:
        print(f"  {kind:<12}{_shown(sum(file.size for file in files if file.kind == kind)):>10}")
    print(f"Its limit is {size_limit() / GIGABYTE:g} GB, which {LIMIT_VARIABLE} changes.")


def _shown(size: int) -> str:
    return f"{size / GIGABYTE:.1f} GB" if size >= GIGABYTE else f"{size / _MEGABYTE:.1f} MB"
