"""Running a user's function on symbols, and saying what to write where that goes wrong."""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import sympy as sp

from symloss.errors import DefinitionError
from symloss.language.arguments import read_signature
from symloss.language.definition import Definition, Location, symbol_of
from symloss.language.limits import first_unsupported, require_small
from symloss.language.rows import Element, K, Scalar, is_vector
from symloss.runtime.signature import Signature

MAX_CALLS = 1_500_000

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
_USE_ROWS = "a Vector is a symbol here, not an array. Write sl.sum, sl.pick or sl.size"
_NO_ROW_MAX = (
    "sp.Max and sp.Min compare their arguments element by element, and cannot reduce a vector. "
    "A softmax needs no shift by its maximum: write it plainly"
)
_ADVICE = {
    "truth value": _USE_PIECEWISE,
    "Cannot convert": _USE_SYMPY,
    "ufunc": _USE_SYMPY,
    "not iterable": _USE_ROWS,
    "not subscriptable": _USE_ROWS,
    "has no len": _USE_ROWS,
}


@dataclass(frozen=True)
class Options:
    """The decorators' keywords. Each callable takes any of the definition's arguments, by name."""

    likelihood: bool = False
    wrt: str | Sequence[str] | None = None
    reduction: str = "mean"
    keep_constants: bool = False
    mean_weight: Callable[..., Any] | None = None
    closed_value: Callable[..., Any] | None = None
    closed_grad: Callable[..., Any] | None = None


class _Mistake(DefinitionError):
    """A mistake whose line is better known than the definition's first."""

    def __init__(self, cause: str, location: Location) -> None:
        super().__init__(cause)
        self.location = location


class _Runaway(BaseException):
    """Not an `Exception`, some of which SymPy catches."""


def trace(function: Callable[..., Any], options: Options) -> Definition:
    location = _location_of(function)
    try:
        signature = read_signature(function, options.wrt, options.reduction, options.likelihood)
        return _trace(function, signature, options, location)
    except DefinitionError as error:
        where = error.location if isinstance(error, _Mistake) else location
        raise DefinitionError(f"{where}: {function.__name__}: {error}") from None


def _trace(
    function: Callable[..., Any], signature: Signature, options: Options, location: Location
) -> Definition:
    symbols: dict[str, Any] = {parameter.name: None for parameter in signature.parameters}
    symbols |= {argument.name: symbol_of(argument) for argument in signature.inputs}
    wrt = [symbols[name] for name in signature.wrt]

    (expression,) = _formulas(function, symbols, [False])
    for symbol in wrt:
        if not expression.has(symbol):
            raise DefinitionError(f"the formula does not depend on `{symbol}`")
    stated: dict[str, Any] = {}
    if options.mean_weight:
        (stated["mean_weight"],) = _formulas(options.mean_weight, symbols, [False])
        if stated["mean_weight"].has(*wrt):
            raise DefinitionError("mean_weight must not depend on a differentiated argument")
    if options.closed_value:
        (stated["closed_value"],) = _formulas(options.closed_value, symbols, [False])
    if options.closed_grad:
        vectors = [isinstance(symbol, Element) for symbol in wrt]
        stated["closed_gradient"] = _formulas(options.closed_grad, symbols, vectors)
    doc = inspect.cleandoc(function.__doc__ or "")
    return Definition(signature, expression, doc, location, options.keep_constants, **stated)


def _formulas(
    function: Callable[..., Any], symbols: Mapping[str, Any], vectors: Sequence[bool]
) -> tuple[sp.Expr, ...]:
    """What `function` returns: one formula for each of `vectors`, which says if it may be one."""
    result = _call(function, symbols)
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(vectors):
        raise _Mistake(
            f"it returns {len(results)} formulas, not {len(vectors)}", _location_of(function)
        )
    formulas = tuple(_formula(function, item, symbols) for item in results)
    if any(is_vector(f) and not vector for f, vector in zip(formulas, vectors, strict=True)):
        raise DefinitionError("the result is a vector; reduce it with sl.sum, sl.prod or sl.pick")
    return formulas


def _formula(function: Callable[..., Any], result: object, symbols: Mapping[str, Any]) -> sp.Expr:
    if isinstance(result, int | float):
        result = sp.sympify(result)
    if not isinstance(result, sp.Expr):
        raise DefinitionError(f"it must return a SymPy expression, not {type(result).__name__}")
    require_small(result)
    unsupported = first_unsupported(result)
    if unsupported is not None:
        name = type(unsupported).__name__ if unsupported.args else str(unsupported)
        raise _Mistake(
            f"`{name}` is not supported; docs/language.md lists what is",
            _location_of(function, name),
        )
    strangers = result.free_symbols - {K, *symbols.values()}
    if strangers:
        raise DefinitionError(f"`{min(map(str, strangers))}` is a symbol but not an argument")
    # A literal such as 0.1 means the decimal that was typed.
    exact = result.xreplace({x: sp.Rational(repr(float(x))) for x in result.atoms(sp.Float)})
    require_small(exact)
    return exact


def _call(function: Callable[..., Any], symbols: Mapping[str, Any]) -> object:
    positional, keywords = [], {}
    for name, argument in inspect.signature(function).parameters.items():
        if name not in symbols:
            raise _Mistake(f"`{name}` is not one of its arguments", _location_of(function))
        if argument.kind is argument.KEYWORD_ONLY:
            keywords[name] = symbols[name]
        else:
            positional.append(symbols[name])
    try:
        with _watching():
            return function(*positional, **keywords)
    except _Runaway:
        raise DefinitionError(f"writing the formula down took over {MAX_CALLS:,} calls") from None
    except Exception as error:
        raise _Mistake(_explain(error), _last_user_line(error, function)) from None


def _explain(error: Exception) -> str:
    if isinstance(error, DefinitionError):
        return str(error)
    if isinstance(error, RecursionError):
        return "the formula is nested too deeply"
    advice = (advice for clue, advice in _ADVICE.items() if clue in str(error))
    return next(advice, f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def _watching() -> Iterator[None]:
    """Stop a runaway definition, and mistakes such as `y == 1` that raise nothing themselves."""
    calls = 0

    def on_event(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls
        calls += 1
        # What a generator raises while it is being closed is swallowed.
        if calls > 2 * MAX_CALLS and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            raise _Runaway
        if event == "call" and frame.f_back and (advice := _silent_mistake(frame, frame.f_back)):
            raise DefinitionError(advice)

    if sys.getprofile() is not None:  # A profiler is running and could not be put back.
        yield
        return
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(None)


def _silent_mistake(callee: FrameType, caller: FrameType) -> str | None:
    """The advice for a call that would return a wrong formula without a word."""
    name = callee.f_code.co_name
    is_numpy = str(callee.f_globals.get("__name__")).startswith("numpy")
    if not (is_numpy or name in ("__eq__", "__ne__", "__bool__", "__new__")) or not _is_users(
        caller
    ):
        return None
    arguments = callee.f_locals
    if is_numpy:
        # To NumPy a vector is a single object, so its mean is itself and its size is 1.
        return _USE_ROWS if any(map(_is_row, arguments.values())) else None
    if name == "__new__":
        rows = arguments["args"] if arguments.get("cls") in (sp.Max, sp.Min) else []
        return _NO_ROW_MAX if len(rows) == 1 and _is_row(rows[0]) else None
    subject = arguments.get("self")
    if name == "__bool__":
        return _USE_PIECEWISE if isinstance(subject, Scalar) else None
    compares = dis.opname[caller.f_code.co_code[caller.f_lasti]] in ("COMPARE_OP", "CONTAINS_OP")
    return _USE_EQ if compares and isinstance(subject, sp.Expr) and subject.free_symbols else None


def _is_row(value: object) -> bool:
    return isinstance(value, sp.Expr) and is_vector(value)


def _is_users(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    package = module.partition(".")[0]
    libraries = ("sympy", "mpmath", "numpy", *sys.stdlib_module_names)
    return package not in libraries and not module.startswith("symloss.language")


def _last_user_line(error: Exception, function: Callable[..., Any]) -> Location:
    lines = [
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame)
    ]
    return lines[-1] if lines else _location_of(function)


def _location_of(function: Callable[..., Any], name: str | None = None) -> Location:
    """Where the function first mentions `name`, or else where it starts."""
    code = function.__code__
    mentions = (
        step.positions.lineno
        for step in dis.get_instructions(code)
        if name and step.argval == name and step.positions
    )
    return Location(code.co_filename, next(mentions, None) or code.co_firstlineno)
