"""Conditions on rows, such as `age < 18 or site == "va"`. They are parsed and never run as code."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from netsim.data.settings import as_name
from netsim.data.table_columns import Column, number, pick
from netsim.errors import InputError

# Three-valued logic: a comparison with a missing value is neither true nor false.
TRUE, UNKNOWN, FALSE = 1.0, 0.5, 0.0

Columns = Callable[[str], Column]
_Test = Callable[[Columns], np.ndarray]
_Operand = ast.Name | str | float

_LONGEST = 2000
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_GRAMMAR = (
    "compare columns with values (==, !=, <, <=, >, >=, in [...], missing(column)) and join those by "
    "and, or, not, as in: age < 18 or `blood type` == 'AB'"
)
# Three of Python's reserved words are common names of columns, and need no backticks.
_TEXT_OR_QUOTED_NAME = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|\b(class|yield|pass)\b""")


def truth(condition: str, columns: Columns) -> np.ndarray:
    """TRUE, FALSE or UNKNOWN for each row."""
    return _parse(condition)(columns)


def _checked(condition: str) -> str:
    _parse(condition)
    return condition.strip()


Condition = Annotated[str, AfterValidator(_checked)]


@lru_cache(maxsize=256)
def _parse(condition: str) -> _Test:
    if len(condition) > _LONGEST:
        raise InputError(f"a condition may have {_LONGEST:,} characters, and this has {len(condition):,}")
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        quoted[name := f"_quoted_{len(quoted)}"] = match[2] or match[3] or ""
        return f" {name} "

    try:
        tree = ast.parse(f"({_TEXT_OR_QUOTED_NAME.sub(stand_in, condition)}\n)", mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = quoted.get(node.id, node.id)
        return _test(tree.body)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise InputError(f"this is not a condition; {_GRAMMAR}") from None


def _test(node: ast.expr) -> _Test:
    match node:
        case ast.BoolOp(op, values):
            return _joined(np.min if isinstance(op, ast.And) else np.max, [_test(value) for value in values])
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(_test(operand))
        case ast.Call(ast.Name("missing"), [ast.Name(name)], []):
            return lambda columns: np.isnan(columns(name).values).astype(float)
        case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]) if items:
            among = _joined(np.max, [_comparison(left, ast.Eq(), item) for item in items])
            return among if isinstance(op, ast.In) else _negated(among)
        case ast.Compare(left, ops, rights):
            pairs = zip(pairwise([left, *rights]), ops, strict=True)
            return _joined(np.min, [_comparison(a, op, b) for (a, b), op in pairs])
    raise SyntaxError


def _joined(reduce: Callable[..., np.ndarray], tests: list[_Test]) -> _Test:
    return lambda columns: reduce([test(columns) for test in tests], axis=0)


def _negated(test: _Test) -> _Test:
    return lambda columns: TRUE - test(columns)


def _operand(node: ast.expr) -> _Operand:
    match node:
        case ast.Name(name):
            return name.lower() if name.lower() in ("true", "false") else node
        case ast.Constant(bool(value) | str(value)):
            return as_name(value)
        case ast.Constant(int(value) | float(value)):
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return -float(value)
    raise SyntaxError


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> _Test:
    operands = _operand(left), _operand(right)
    if type(op) not in _COMPARISONS or not any(isinstance(operand, ast.Name) for operand in operands):
        raise SyntaxError
    compare = _COMPARISONS[type(op)]

    def test(columns: Columns) -> np.ndarray:
        a, b = (columns(operand.id) if isinstance(operand, ast.Name) else operand for operand in operands)
        column, other = (a, b) if isinstance(a, Column) else (b, a)
        assert isinstance(column, Column)
        if column.categories and not isinstance(other, Column) and isinstance(op, ast.Eq | ast.NotEq):
            # A misspelt category would match nothing, and so release what was meant to stay.
            name = pick(as_name(other), column.categories, f"`{column.name}`", "value")
            x, y = column.values, np.array(float(column.categories.index(name)))
        else:
            x, y = _numbers(a), _numbers(b)
        return np.where(np.isnan(x) | np.isnan(y), UNKNOWN, compare(x, y))

    return test


def _numbers(operand: Column | str | float) -> np.ndarray:
    if not isinstance(operand, Column):
        if np.isnan(value := number(str(operand))):
            raise InputError(f"{operand!r} is text, and is compared as a number; use a number")
        return np.array(value)
    if operand.categories is None:
        return operand.values
    numbers = [number(name) for name in operand.categories]
    if np.isnan(numbers).all():
        raise InputError(f"`{operand.name}` holds text; compare it with a value in quotes, by ==, != or in")
    return operand.lookup(numbers)
