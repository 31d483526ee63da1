"""Quantities as people type them, read into base units: bit/s, bytes, seconds, samples/s and FLOP/s."""

import math
import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple


class _Unit(NamedTuple):
    size: Fraction
    of: str
    per: str = ""

    def times(self, factor: Fraction | int) -> "_Unit":
        return self._replace(size=self.size * factor)


_Prefixes = dict[str, Fraction | int]
_SECOND, _BIT, _SAMPLE, _STEP, _ROUND, _TOKEN, _FLOP, _JOULE = (
    _Unit(Fraction(1), name) for name in ("s", "bit", "sample", "step", "round", "token", "FLOP", "J")
)
_BYTE, _WATT = _BIT.times(8), _JOULE._replace(per="s")


def _prefixes(base: Fraction | int, *powers: str) -> _Prefixes:
    return {prefix: base**power for power, words in enumerate(powers, 1) for prefix in words.split()}


_SMALL = _prefixes(Fraction(1, 1000), "m milli", "u µ μ micro", "n nano")
_LARGE = _prefixes(1000, "k K kilo", "M mega", "G giga", "T tera", "P peta")
_DIGITAL = _LARGE | _prefixes(1024, "Ki kibi", "Mi mebi", "Gi gibi", "Ti tebi")
_KILO = _prefixes(1000, "k kilo")


def _spellings(unit: _Unit, names: str, prefixes: _Prefixes | None = None) -> dict[str, _Unit]:
    """Each of `names`, alone and after each prefix."""
    starts = {"": 1} | (prefixes or {})
    return {start + name: unit.times(factor) for start, factor in starts.items() for name in names.split()}


# A library of units puts any prefix and a plural on any unit, so that "Mins" is a mebi-nanosecond. So the
# spellings are listed. In the first table, case tells b from B, or m from M.
_IN_THIS_CASE = (
    _spellings(_BIT, "b", _DIGITAL)
    | _spellings(_BYTE, "B", _DIGITAL)
    | _spellings(_BIT._replace(per="s"), "bps", _DIGITAL | _prefixes(1000, "k", "m", "g", "t"))
    | _spellings(_BYTE._replace(per="s"), "Bps", _DIGITAL)
    | _spellings(_SAMPLE, "sample samples Sample Samples", _LARGE)
    | _spellings(_TOKEN, "token tokens Tokens tok", _LARGE)
    | _spellings(_FLOP, "FLOPs", _LARGE)
    | _spellings(_JOULE, "J joule joules", _SMALL | _LARGE)
    | _spellings(_WATT, "W watt watts", _SMALL | _LARGE)
)
_IN_ANY_CASE = {
    spelling.casefold(): unit
    for spelling, unit in (
        _spellings(_SECOND, "s sec secs second seconds", _SMALL)
        | _spellings(_SECOND.times(60), "min mins minute minutes")
        | _spellings(_SECOND.times(3600), "h hr hrs hour hours")
        | _spellings(_SECOND.times(86400), "d day days")
        | _spellings(_BIT, "bit bits", _DIGITAL)
        | _spellings(_BYTE, "byte bytes", _DIGITAL)
        | _spellings(_SAMPLE, "sample samples")
        | _spellings(_STEP, "step steps it iteration iterations batch batches")
        | _spellings(_ROUND, "round rounds")
        | _spellings(_TOKEN, "token tokens tok")
        | _spellings(_FLOP, "flop", _LARGE)
        | _spellings(_FLOP._replace(per="s"), "flops", _LARGE)
        | _spellings(_JOULE, "j joule joules", _KILO)
        | _spellings(_WATT, "w watt watts", _KILO)
    ).items()
}
_QUANTITY = re.compile(
    r"\s*(?P<number>[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?))"
    r"\s*(?P<unit>[^\W\d]+(?:\s*/\s*[^\W\d]+)?)\s*",
    re.IGNORECASE,
)


class Kind(NamedTuple):
    """A sort of quantity: what to call it, its base unit, how one is written, and its range in that unit."""

    noun: str
    unit: str
    example: str
    least: float
    most: float
    zero_allowed: bool = False

    @property
    def allowed(self) -> str:
        least, most = (f"{end:g}".replace("e+", "e") for end in (self.least, self.most))
        return f"{'0, or ' if self.zero_allowed else ''}from {least} to {most} {self.unit}"


BANDWIDTH = Kind("a rate", "bit/s", "10 Mbit/s", 1e-3, 1e18)
# A trace may count its times from 1970.
DURATION = Kind("a time", "s", "20 ms", 1e-12, 1e10, zero_allowed=True)
SIZE = Kind("a size", "B", "1 MB", 1 / 8, 1e18)
THROUGHPUT = Kind("a rate", "B/s", "50 MB/s", 1e-3, 1e18)
POWER = Kind("a power", "W", "250 W", 1e-12, 1e12, zero_allowed=True)
ENERGY_PER_BYTE = Kind("an energy per byte", "J/B", "20 nJ/B", 1e-18, 1e3, zero_allowed=True)
_SPEEDS = '2000 samples/s", "0.5 s/step", "4000 tokens/s" or "50 GFLOP/s'
SAMPLE_RATE = Kind("a compute rate", "samples/s", _SPEEDS, 1e-6, 1e18)
FLOP_RATE = SAMPLE_RATE._replace(unit="FLOP/s", least=1, most=1e24)
COMPUTE_RATES = (
    SAMPLE_RATE,
    FLOP_RATE,
    SAMPLE_RATE._replace(unit="steps/s", most=1e12),
    SAMPLE_RATE._replace(unit="tokens/s"),
    SAMPLE_RATE._replace(unit="s/step", least=1e-12, most=1e6),
    SAMPLE_RATE._replace(unit="rounds/s", most=1e12),
    SAMPLE_RATE._replace(unit="s/round", least=1e-12, most=1e6),
)


class Speed(NamedTuple):
    """How fast a node computes."""

    rate: float
    unit: str
    """`samples/s`, `FLOP/s`, `steps/s`, `tokens/s` or `rounds/s`."""

    def __str__(self) -> str:
        return f"{show(1 / self.rate, 's')}/round" if self.unit == "rounds/s" else show(self.rate, self.unit)


def _read(unit: str) -> _Unit | None:
    words = map(str.strip, unit.split("/"))
    top, *under = (_IN_THIS_CASE.get(word) or _IN_ANY_CASE.get(word.casefold()) for word in words)
    if not under:
        return top
    # Two rates divide as their amounts do: W/Bps is J/B.
    if top and (bottom := under[0]) and top.per == bottom.per:
        return _Unit(top.size / bottom.size, top.of, bottom.of)
    return None


@lru_cache(maxsize=256)
def _factor(unit: str, base: str) -> float | None:
    typed, wanted = _read(unit), _read(base)
    return float(typed.size / wanted.size) if typed and wanted and typed[1:] == wanted[1:] else None


def convert(text: object, kind: Kind) -> float:
    """`text` in the base unit of `kind`, in or out of its range. A `ValueError` says what to write instead."""
    if isinstance(text, str) and (comma := re.search(r"(\d+),(\d+)", text)):
        whole, rest = comma.groups()
        either = f" or {whole}{rest}" if len(rest) == 3 else ""
        raise ValueError(f"a comma in a number is ambiguous; write {whole}.{rest}{either}")
    match = _QUANTITY.fullmatch(text) if isinstance(text, str) else None
    factor = _factor(match["unit"], kind.unit) if match else None
    if not match or factor is None:
        raise ValueError(f'it needs {kind.noun}, such as "{kind.example}"')
    # Rates come in bits, but "14 Gb" of model is more often a slip than not.
    if kind.unit == "B" and (unit := match["unit"]).endswith("b"):
        raise ValueError(f"as a size, {unit} is ambiguous; write {unit[:-1]}B for bytes or {unit}it for bits")
    # Fifteen digits drop the error of the product, so that "20000 us" is the same float as "0.02 s".
    return float(f"{float(match['number']) * factor:.15g}") if factor != 1 else float(match["number"])


def parse(text: object, kind: Kind) -> float:
    """`text` in the base unit of `kind`, and within its range."""
    value = convert(text, kind)
    if not (kind.least <= value <= kind.most or (value == 0 and kind.zero_allowed)):
        sign = "zero or more" if kind.zero_allowed else "above zero"
        raise ValueError(f"it must be finite and {sign}; the range is {kind.allowed}")
    return value


def parse_speed(text: object) -> Speed:
    match = _QUANTITY.fullmatch(str(text))
    kind = next((each for each in COMPUTE_RATES if match and _factor(match["unit"], each.unit)), SAMPLE_RATE)
    value = parse(text, kind)
    return Speed(1 / value, f"{kind.unit[2:]}s/s") if kind.unit.startswith("s/") else Speed(value, kind.unit)


def show(value: float, unit: str) -> str:
    """Three digits for people to read, such as `12.5 Mbit/s` or `2.1 h`."""
    if math.isinf(value):
        return "unlimited"
    if unit == "s":
        scales = [(86400.0, "days", 2), (3600.0, "h", 2), (60.0, "min", 10), (1.0, "s", 1), (1e-3, "ms", 1)]
        scale, name = next(((s, n) for s, n, least in scales if abs(value) >= s * least), (1e-6, "µs"))
        return f"{_three_digits(value / scale)} {name}" if value else "0 s"
    if unit in ("samples/s", "steps/s", "tokens/s"):
        return f"{_three_digits(value)} {unit}"
    power = min(max(int(math.log10(abs(float(f"{value:.3g}")))) // 3, 0), 5) if value else 0
    return f"{_three_digits(value / 1000**power)} {['', 'k', 'M', 'G', 'T', 'P'][power]}{unit}"


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):.12g}"
