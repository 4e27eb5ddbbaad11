"""Running a user's function on symbols, and saying what to write where that goes wrong."""

import contextlib
import dis
import inspect
import numbers
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sized
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

import sympy as sp
from sympy.logic.boolalg import BooleanFunction

from symloss.errors import DefinitionError, SymlossError
from symloss.language import densities
from symloss.language.definition import Location
from symloss.language.lookups import LOOKUPS, has_number_keys, is_symbolic, looks_up_a_number
from symloss.language.patching import patched
from symloss.language.rows import is_vector

MAX_CALLS = 1_500_000
_FIRST_CALLS = 16

# Those of the definition that is running, for the definitions that it calls.
DOMAINS: ContextVar[densities.Domains] = ContextVar("domains")

_USE_PIECEWISE = (
    "Python's `if`, `and`, `or`, `max` and `min` need a number, but the arguments are symbols "
    "here. Write sp.Piecewise((a, x < 0), (b, True)), sp.Max or sp.Min, with & and | for conditions"
)
_USE_SYMPY = (
    "`math` and NumPy functions need a number, but the arguments are symbols here. "
    "Write SymPy's: sp.exp, sp.log, sp.sqrt and so on"
)
_USE_EQ = (
    "Python's `==` and `!=` compare how two formulas are spelt, not their values. "
    "Write sp.Eq(a, b) or sp.Ne(a, b), inside sp.Piecewise"
)
_NO_LOOKUP = (
    "a dictionary or a set needs a number to look up, but the arguments are symbols here. "
    "Write sp.Piecewise((5, sp.Eq(y, 1)), (1, True)), or sl.pick of a Vector parameter"
)
_USE_ROWS = "a Vector is a symbol here, not an array. Write sl.sum, sl.pick or sl.size"
_USE_PICK = "only a Vector argument takes [...]. For any other vector, write sl.pick(vector, j)"
_NO_NUMBER = (
    "a condition is no number. Write sp.Piecewise((p, y > 0), (0, True)) for `(y > 0) * p`, "
    "or give the condition to sl.sum as `where`"
)
_CONDITIONS = "(Than|Equality|Unequality|And|Or|Not)'"
_NO_ROW_MAX = (
    "sp.Max and sp.Min compare their arguments element by element, and cannot reduce a vector. "
    "Write sl.max or sl.min. A softmax needs no shift by its maximum: write it plainly"
)
_ADVICE = {
    "truth value": _USE_PIECEWISE,
    "Cannot convert": _USE_SYMPY,
    "ufunc": _USE_SYMPY,
    "not iterable": _USE_ROWS,
    "not subscriptable": _USE_PICK,
    "has no len": _USE_ROWS,
    f"operand type.*{_CONDITIONS}": _NO_NUMBER,
    "Relational cannot be used": _NO_NUMBER,
}
_WITH_DEFINITIONS = ("symloss.catalog", "symloss.integrations")
_SUSPECT_METHODS = LOOKUPS | {"__eq__", "__ne__", "__bool__", "__new__", "__hash__", "_truth"}


class Mistake(DefinitionError):
    """A mistake whose line is better known than the definition's first."""

    def __init__(self, cause: str, location: Location) -> None:
        super().__init__(cause)
        self.location = location


class _Stop(BaseException):
    """Not an `Exception`, some of which SymPy catches."""


def run(
    function: Callable[..., Any],
    call: Callable[[], Any],
    domains: densities.Domains,
    variables: dict[str, Any] | None = None,
) -> Any:
    """The result of `call`, which calls the user's `function`. Any error names its line.

    `variables` receives the function's local variables, as they were at its end.
    """
    truth = [(kind, "__bool__", _truth) for kind in (sp.Expr, BooleanFunction)]
    had_densities = densities.is_loaded()
    try:
        supports = densities.with_supports(domains)
        with DOMAINS.set(domains), patched(truth), patched(supports), _traced() as frames:
            result = call()
    except Mistake:
        raise
    except Exception as error:
        raise Mistake(_explain(error), _last_user_line(error, function)) from None
    # A function that imports `sympy.stats` itself got its densities without their supports.
    if had_densities != densities.is_loaded():
        return run(function, call, domains, variables)
    if variables is not None and (frame := frames.get(inspect.unwrap(function).__code__)):
        variables |= frame.f_locals
    return result


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """For symloss's own work inside a user's function, which must not count as that function's."""
    hooks = (sys.getprofile(), sys.setprofile), (sys.gettrace(), sys.settrace)
    ours = [
        (hook, install) for hook, install in hooks if getattr(hook, "__module__", "") == __name__
    ]
    for _, install in ours:
        install(None)
    try:
        yield
    finally:
        for hook, install in ours:
            install(hook)  # type: ignore[arg-type]


def _truth(self: Any) -> bool:
    """What Python assumes without `__bool__`, as a call that shows an `if` on a formula."""
    return not isinstance(self, Sized) or len(self) > 0


def _explain(error: Exception) -> str:
    if isinstance(error, SymlossError):
        return str(error)
    if isinstance(error, RecursionError):
        return "the formula is nested too deeply"
    if isinstance(error, KeyError) and is_symbolic(error.args):
        return _NO_LOOKUP
    advice = (advice for clue, advice in _ADVICE.items() if re.search(clue, str(error)))
    return next(advice, f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def _traced() -> Iterator[dict[CodeType, FrameType]]:
    """Stop a runaway definition, and mistakes such as `y == 1` that raise nothing themselves.

    Gives the frames of the first few calls, among which is the definition's own.
    """
    calls = 0
    frames: dict[CodeType, FrameType] = {}
    found: DefinitionError | None = None

    def on_event(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls, found
        if event != "call":
            return
        calls += 1
        caller = frame.f_back
        if calls <= _FIRST_CALLS:
            frames.setdefault(frame.f_code, frame)
        if calls > MAX_CALLS:
            found = DefinitionError(f"writing the formula down took over {MAX_CALLS:,} calls")
        elif caller and (advice := _silent_mistake(frame, caller)):
            found = Mistake(advice, Location(caller.f_code.co_filename, caller.f_lineno))
        # What a generator raises while it is being closed is swallowed.
        if found and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            raise _Stop

    # A profiler in C could not be put back. A coverage tool or a debugger can, but misses this run.
    is_free = sys.getprofile() is None
    install, before = (sys.setprofile, None) if is_free else (sys.settrace, sys.gettrace())
    install(on_event)
    try:
        yield frames
    except _Stop:
        pass
    finally:
        install(before)  # type: ignore[arg-type]
        # Also where the function caught the exception.
        if found:
            raise found from None


def _silent_mistake(callee: FrameType, caller: FrameType) -> str | None:
    """The advice for a call that would return a wrong formula without a word."""
    name = callee.f_code.co_name
    is_numpy = str(callee.f_globals.get("__name__")).startswith("numpy")
    if not (is_numpy or name in _SUSPECT_METHODS) or not _is_users(caller):
        return None
    arguments = callee.f_locals
    if is_numpy:
        # To NumPy a vector is a single object, so its mean is itself and its size is 1.
        return _USE_ROWS if any(map(_is_row, arguments.values())) else None
    if name == "__new__":
        rows = arguments["args"] if arguments.get("cls") in (sp.Max, sp.Min) else []
        return _NO_ROW_MAX if len(rows) == 1 and _is_row(rows[0]) else None
    subject = arguments.get("self")
    if name in LOOKUPS:
        is_missed = any(map(is_symbolic, arguments.values())) and has_number_keys(subject)
        return _NO_LOOKUP if is_missed else None
    if not is_symbolic(subject):
        return None
    if name in ("__bool__", _truth.__name__):
        return _USE_PIECEWISE
    if name == "__hash__":
        return _NO_LOOKUP if looks_up_a_number(caller) else None
    operation = dis.opname[caller.f_code.co_code[caller.f_lasti]]
    other = arguments.get("other")
    # A table compares keys that have one hash.
    is_table = isinstance(other, sp.Basic) and hash(other) == hash(subject)
    compares = operation == "COMPARE_OP" or (operation == "CONTAINS_OP" and not is_table)
    is_mistake = isinstance(other, numbers.Number) or (compares and isinstance(subject, sp.Expr))
    return _USE_EQ if is_mistake else None


def _is_row(value: object) -> bool:
    return isinstance(value, sp.Expr) and is_vector(value)


def _is_users(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    package = module.partition(".")[0]
    libraries = ("sympy", "mpmath", "numpy", *sys.stdlib_module_names)
    is_ours = package == "symloss" and not module.startswith(_WITH_DEFINITIONS)
    return package not in libraries and not is_ours


def _last_user_line(error: Exception, function: Callable[..., Any]) -> Location:
    lines = [
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame)
    ]
    return lines[-1] if lines else location_of(function)


def location_of(function: Callable[..., Any], name: str | None = None) -> Location:
    """Where the function first mentions `name`, or else where it starts."""
    code = function.__code__
    mentions = (
        step.positions.lineno
        for step in dis.get_instructions(code)
        if name and step.argval == name and step.positions
    )
    return Location(code.co_filename, next(mentions, None) or code.co_firstlineno)
