"""Users' names in a figure: as typed, short enough to fit, and in a font that has their letters."""

import unicodedata
from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font


def verbatim(text: str) -> dict[str, Any]:
    """The properties of a `Text` that show it: no mathematics, and installed fonts for what the usual one lacks."""
    if text.isascii():
        return {"parse_math": False}
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    lacking = [
        letter
        for letter in dict.fromkeys(text)
        if letter.isprintable() and not usual.get_char_index(ord(letter))
    ]
    others = dict.fromkeys(filter(None, map(_family_with, lacking)))
    return {"parse_math": False, "fontfamily": [*rcParams["font.family"], *others]}


def width(text: str) -> int:
    """In Latin letters."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def shortened(text: str, most: int) -> str:
    """On one line. Names that are alike often differ at their ends, so it is the middle that goes."""
    text = "".join(" " if unicodedata.category(letter) == "Cc" else letter for letter in text)
    if width(text) <= most:
        return text
    kept = (most - 1) * len(text) // width(text)
    return f"{text[: kept - kept // 3].rstrip()}…{text[-(kept // 3) :].lstrip()}"


@cache
def _family_with(letter: str) -> str | None:
    for path, font in _installed():
        if font.get_char_index(ord(letter)):
            return _added(path, font.family_name)
    return None


@cache
def _added(path: str, family: str) -> str:
    # Matplotlib's own list dates from its first use, and lacks any font that was installed since.
    font_manager.fontManager.addfont(path)
    return family


@cache
def _installed() -> list[tuple[str, FT2Font]]:
    """The upright fonts that can be scaled, those without serifs first."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):
            if (font := FT2Font(path)).scalable and font.style_name in ("Regular", "Book", "Normal"):
                fonts.append((path, font))
    return sorted(fonts, key=lambda entry: "Sans" not in entry[1].family_name)
