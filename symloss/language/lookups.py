"""Telling `{1: 5}.get(y, 1)`, which never finds the symbol, from `expression.subs({y: 1})`.

Both hash `y`, and Python does not say for which table. So the caller's bytecode is read: what the
current instruction does, and which tables its piece of source mentions.
"""

import dis
import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence, Set
from types import BuiltinMethodType, CodeType, FrameType
from typing import Any

import sympy as sp

LOOKUPS = frozenset(
    {"get", "pop", "setdefault", "__contains__", "__getitem__", "__missing__"}
    | {"isdisjoint", "issuperset", "intersection", "difference"}
)
_SETS_OF_SYMBOLS = ("free_symbols", "atoms")
_NAMES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")


def looks_up_a_number(frame: FrameType) -> bool:
    """Whether the symbol that the frame is hashing stands for a number among a table's keys."""
    step, parts = _source_of(frame.f_code, frame.f_lasti)
    values = list(_mentioned(parts, frame))
    if step.opname == "BINARY_SUBSCR" or step.argrepr == "[]":
        # A miss raises, unless the table has a default or the error is caught.
        is_caught = bool(frame.f_code.co_exceptiontable)
        tables = [x for value in values for x in _nested(value)]
        return not any(map(_may_hold_symbols, tables)) and (
            any(map(has_number_keys, tables)) or (is_caught and not tables)
        )
    if step.opname.startswith(("PRECALL", "CALL")):
        # A method may be passed on, as to `map`. Those that were called have no part in this.
        done = {_span(x)[0] for x in parts if x.opname.startswith("CALL")}
        passed = _mentioned([x for x in parts if _span(x)[0] not in done], frame)
        methods = (x for x in passed if isinstance(x, BuiltinMethodType))
        if any(x.__name__ in LOOKUPS and has_number_keys(x.__self__) for x in methods):
            return True
        called = (x.argval for x in parts if _span(x)[0] == _span(step)[0])
        if not any(name in (*LOOKUPS, "set", "frozenset") for name in called):
            return False
    elif step.opname not in ("CONTAINS_OP", "BUILD_SET"):
        return False
    on_line = (x for x in _steps(frame.f_code) if _span(x)[0][0] == _span(step)[0][0])
    is_about_symbols = any(x.argval in _SETS_OF_SYMBOLS for x in on_line)
    return not (is_about_symbols or any(map(_may_hold_symbols, values)))


def has_number_keys(table: Any) -> bool:
    keys = _keys(table) or []
    return any(isinstance(x, numbers.Number) for x in keys) and not any(map(is_symbolic, keys))


def is_symbolic(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(is_symbolic, value))
    return isinstance(value, sp.Basic) and bool(value.free_symbols)


def _may_hold_symbols(table: Any) -> bool:
    keys = _keys(table)
    return keys is not None and (not keys or any(map(is_symbolic, keys)))


def _keys(table: Any) -> list[Any] | None:
    """Those of a set, a mapping or a pandas Series, with tuples taken apart."""
    if not (isinstance(table, Set) or hasattr(type(table), "keys")):
        return None
    keys = table if isinstance(table, Set) else table.keys()
    return [part for key in keys for part in (key if isinstance(key, tuple) else [key])]


def _nested(value: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield value
    if depth and isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _nested(part, depth - 1)


def _mentioned(parts: Sequence[dis.Instruction], frame: FrameType) -> Iterator[Any]:
    """The values of the variables that these instructions read, and of their attributes."""
    scope, value = {**frame.f_globals, **frame.f_locals}, None
    for part in parts:
        if part.opname.startswith(_NAMES):
            # One instruction may load two variables.
            for name in part.argval if isinstance(part.argval, tuple) else [part.argval]:
                yield (value := scope.get(name))
        elif part.opname in ("LOAD_ATTR", "LOAD_METHOD") and value is not None:
            yield (value := getattr(value, part.argval, None))
        else:
            value = None


@functools.lru_cache(maxsize=256)
def _source_of(code: CodeType, offset: int) -> tuple[dis.Instruction, list[dis.Instruction]]:
    """The instruction at an offset, and those of the expression that it ends."""
    *before, step = (x for x in _steps(code) if x.offset <= offset)
    start, end = _span(step)
    inside = [i for i, x in enumerate(before) if start <= _span(x)[0] and _span(x)[1] <= end]
    first = min(inside, default=len(before))
    # An instruction that loads two variables has the place of the first, which may lie outside.
    first -= first > 0 and before[first - 1].opname.count("FAST") == 2
    return step, before[first:]


@functools.lru_cache(maxsize=64)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (x or 0 for x in step.positions or (0,) * 4)
    return (line, column), (end_line, end_column)
