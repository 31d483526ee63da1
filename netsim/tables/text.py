"""From a text file's bytes to its rows. chardet finds the encoding, and CleverCSV the separator."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from netsim.errors import InputError

_SEPARATORS = " \t;|,"
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += ["cp932", "cp949", "big5", "gb18030", *(f"cp{page}" for page in range(1250, 1258))]
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 30_000
_OTHER_FORMATS = {"JSON": r'\{\s*"|\[\s*[\[{]|\[[-\d"][^\n\]]*,', "XML or HTML": r"<[?!]|<html"}


class NotATable(InputError):
    """The file as a whole is something else. Whoever wanted a table adds what it could have been."""


def decode(path: Path, encoding: str | None) -> tuple[str, str]:
    """The file's text, and the encoding in which it was read."""
    import chardet

    data = path.read_bytes()
    if encoding is None:
        guess = chardet.detect(
            data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False
        )
        encoding = guess["encoding"]
    if encoding is None:
        raise NotATable(f"{path} is not text")
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise InputError(f"{path} is not all in {encoding} ({error}); save it as UTF-8") from None
    return text.removeprefix("\ufeff"), encoding


def find_separator(text: str) -> str:
    """The separator that gives the most regular rows of the most recognisable cells."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # Padding is stripped from cells when they are read, so it is no evidence here.
    lines = text[:_SAMPLE_CHARACTERS].replace("\0", "").splitlines()[:_SAMPLE_LINES]
    sample = "\n".join(re.sub(" *([\t;|,]) *", r"\1", re.sub(" +", " ", line).strip(" ")) for line in lines)
    dialects = [SimpleDialect(separator, '"', "") for separator in _SEPARATORS]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)

    def fit(dialect: SimpleDialect) -> float:
        regularity, recognised = scores[dialect].P, scores[dialect].T or 0
        # Names and dates hold spaces, so a space counts in full only if it leaves no odd cell, as in `0 4,5`.
        return regularity * (1 + recognised) * (0.1 if dialect.delimiter == " " and recognised < 1 else 1)

    return str(max(dialects, key=fit).delimiter)


def split_rows(text: str, separator: str, path: Path, ends: list[int]) -> Iterator[list[str]]:
    """Each row's cells. The line on which each ends is added to `ends`."""
    for name, start in _OTHER_FORMATS.items():
        if re.match(rf"\s*(?:{start})", text[:_SAMPLE_CHARACTERS], re.IGNORECASE):
            raise NotATable(f"{path} is {name}")
    if separator == " ":
        text = text.replace("\t", " ")
    # Lines are read from bytes because a StringIO takes four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode() + b"\n\n"), encoding="utf-8")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    del text
    row: list[str] = []
    try:
        for row in reader:
            ends.append(reader.line_num)
            yield row
        # Only an open quote can have swallowed the blank line that was added at the end.
        if row:
            ends.pop()
            raise csv.Error("a value runs to the end of the file")
    except csv.Error as error:
        line = ends[-1] + 1 if ends else 1
        if reader.line_num == line:
            raise NotATable(
                f"{path}, line {line}: a cell has over {csv.field_size_limit():,} characters"
            ) from None
        raise InputError(f'{path}, line {line}: {error}; look for a " that is never closed') from None
