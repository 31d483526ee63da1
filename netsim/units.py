"""Quantities as people type them, read into base units: bit/s, bytes, seconds, samples/s and FLOP/s."""

import math
import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pint

_DEFINITIONS = """
nano- = 1e-9
micro- = 1e-6
milli- = 1e-3
kilo- = 1e3
mega- = 1e6
giga- = 1e9
tera- = 1e12
peta- = 1e15
kibi- = 2**10
mebi- = 2**20
gibi- = 2**30
tebi- = 2**40
second = [time]
minute = 60 * second
hour = 3600 * second
day = 86400 * second
bit = [information]
byte = 8 * bit
sample = [sample]
step = [step]
lap = [round]
token = [token]
flop = [operation]
joule = [energy]
watt = joule / second
"""
_SMALL = {"m": "milli", "u": "micro", "µ": "micro", "μ": "micro", "n": "nano"}
_LARGE = {"k": "kilo", "K": "kilo", "M": "mega", "G": "giga", "T": "tera", "P": "peta"}
_BINARY = {"Ki": "kibi", "Mi": "mebi", "Gi": "gibi", "Ti": "tebi"}


def _spellings(unit: str, names: str, prefixes: dict[str, str] | None = None) -> dict[str, str]:
    """Each of `names`, alone and after each prefix's symbol or word, with what pint calls it."""
    starts = {"": ""} | (prefixes or {})
    return {
        start + name: prefix + unit
        for symbol, prefix in starts.items()
        for start in (symbol, prefix)
        for name in names.split()
    }


# Pint puts any prefix and a plural on any unit, so that "Mins" is a mebi-nanosecond. It is only ever
# given the names on the right of these two tables. In the first, case tells b from B, or m from M.
_IN_THIS_CASE = (
    _spellings("bit", "b", _LARGE | _BINARY)
    | _spellings("byte", "B", _LARGE | _BINARY)
    | _spellings("bit/second", "bps", _LARGE | _BINARY | {"m": "mega", "g": "giga", "t": "tera"})
    | _spellings("byte/second", "Bps", _LARGE | _BINARY)
    | _spellings("sample", "sample samples Sample Samples", _LARGE)
    | _spellings("token", "token tokens Tokens tok", _LARGE)
    | _spellings("flop", "FLOPs", _LARGE)
    | _spellings("joule", "J joule joules", _SMALL | _LARGE)
    | _spellings("watt", "W watt watts", _SMALL | _LARGE)
)
_IN_ANY_CASE = {
    spelling.casefold(): unit
    for spelling, unit in (
        _spellings("second", "s sec secs second seconds", _SMALL)
        | _spellings("minute", "min mins minute minutes")
        | _spellings("hour", "h hr hrs hour hours")
        | _spellings("day", "d day days")
        | _spellings("bit", "bit bits", _LARGE | _BINARY)
        | _spellings("byte", "byte bytes", _LARGE | _BINARY)
        | _spellings("sample", "sample samples")
        | _spellings("step", "step steps it iteration iterations batch batches")
        | _spellings("lap", "round rounds")
        | _spellings("token", "token tokens tok")
        | _spellings("flop", "flop", _LARGE)
        | _spellings("flop/second", "flops", _LARGE)
        | _spellings("joule", "j joule joules", {"k": "kilo"})
        | _spellings("watt", "w watt watts", {"k": "kilo"})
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


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    return pint.UnitRegistry(_DEFINITIONS.splitlines())


def _for_pint(unit: str) -> str:
    words = map(str.strip, unit.split("/"))
    return "/".join(f"({_IN_THIS_CASE.get(word) or _IN_ANY_CASE[word.casefold()]})" for word in words)


@lru_cache(maxsize=256)
def _factor(unit: str, base: str) -> float | None:
    import pint

    try:
        return float(_registry().Quantity(1.0, _for_pint(unit)).m_as(_for_pint(base)))
    except (KeyError, pint.DimensionalityError):
        return None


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
