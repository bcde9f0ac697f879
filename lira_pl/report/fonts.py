"""Finding fonts on this machine for the scripts that matplotlib's own font lacks."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from lira_pl.report.table import one_line

log = logging.getLogger(__name__)

_DEFAULT_FAMILY = "DejaVu Sans"  # It comes with matplotlib, and has Latin, Greek and Cyrillic.
_REGULAR_WEIGHT = 400


@dataclass(frozen=True)
class Fonts:
    fallbacks: tuple[font_manager.FontEntry, ...]
    missing: tuple[str, ...]  # The characters that no font has.

    @classmethod
    def for_texts(cls, texts: Iterable[str]) -> "Fonts":
        default = font_manager.findfont(font_manager.FontProperties(family=[_DEFAULT_FAMILY]))
        missing, fallbacks = _lacking(default, set(one_line(" ".join(texts)))), []
        for font in _system_fonts() if missing else ():
            if missing and (still := _lacking(font.fname, missing)) != missing:
                fallbacks.append(font)
                missing = still
        if missing:
            log.warning(
                "No font here has %s, so the figures show such characters as codes. Install a "
                "font that has them, such as Noto, and run the command again.",
                " ".join(sorted(missing)[:10]),
            )
        return cls(tuple(fallbacks), tuple(sorted(missing)))

    @property
    def families(self) -> list[str]:
        return [_DEFAULT_FAMILY, *(font.name for font in self.fallbacks)]

    @property
    def pdf_font_type(self) -> int:
        """Publishers ask for type 42 (TrueType), which cannot hold an OpenType font's outlines."""
        return 42 if all(font.fname.lower().endswith(".ttf") for font in self.fallbacks) else 3

    def drawable(self, text: str) -> str:
        return "".join(ascii(c)[1:-1] if c in self.missing else c for c in one_line(text))

    @contextmanager
    def registered(self) -> Iterator[None]:
        """matplotlib lists the system's fonts only once, so it may not know of these yet."""
        manager = font_manager.fontManager
        known = list(manager.ttflist)
        try:
            for font in self.fallbacks:
                manager.addfont(font.fname)
            yield
        finally:
            manager.ttflist[:] = known


def _lacking(path: str, characters: set[str]) -> set[str]:
    font = FT2Font(path)
    return {character for character in characters if not font.get_char_index(ord(character))}


def _system_fonts() -> list[font_manager.FontEntry]:
    """Upright, regular sans-serif fonts come first, since they match the default best."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        try:
            fonts.append(font_manager.ttfFontProperty(FT2Font(path)))
        except (OSError, RuntimeError):  # A damaged font, or one of bitmaps, such as an emoji font.
            continue
    return sorted(
        fonts,
        key=lambda f: (f.style != "normal", f.weight != _REGULAR_WEIGHT, "Sans" not in f.name),
    )
