"""From a user's function and the decorator's options to a `Definition`."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symloss.errors import DefinitionError
from symloss.ir.signature import Signature
from symloss.language.arguments import read_signature
from symloss.language.composition import with_needed_constants
from symloss.language.definition import Definition, Location, symbol_of
from symloss.language.densities import Domains
from symloss.language.freezing import frozen
from symloss.language.limits import first_unsupported, require_small, unsupported_orders
from symloss.language.primitive import UserPrimitive
from symloss.language.printing import as_defined
from symloss.language.rows import POSITION, Element, Index, K, OneHot, Pick, is_vector
from symloss.language.symbolic_call import Mistake, location_of, run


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
    requires: Callable[..., Any] | None = None


def trace(function: Callable[..., Any], options: Options) -> Definition:
    location = location_of(function)
    try:
        signature = read_signature(function, options.wrt, options.reduction, options.likelihood)
        return _trace(function, signature, options, location)
    except DefinitionError as error:
        where = error.location if isinstance(error, Mistake) else location
        raise DefinitionError(f"{where}: {function.__name__}: {error}") from None


def _trace(
    function: Callable[..., Any], signature: Signature, options: Options, location: Location
) -> Definition:
    symbols: dict[str, Any] = {parameter.name: None for parameter in signature.parameters}
    symbols |= {argument.name: symbol_of(argument) for argument in signature.inputs}
    wrt = [symbols[name] for name in signature.wrt]
    domains = {symbols[argument.name]: argument.domain for argument in signature.inputs}

    def formulas(function: Callable[..., Any], vectors: Sequence[bool]) -> tuple[sp.Expr, ...]:
        return _formulas(function, _call(function, symbols, domains), symbols, vectors)

    variables: dict[str, Any] = {}
    result = _call(function, symbols, domains, variables)
    if isinstance(result, sp.Expr):
        result = with_needed_constants(result, wrt)
    (expression,) = _formulas(function, result, symbols, [False])
    for symbol in wrt:
        if not expression.has(symbol):
            raise DefinitionError(f"the formula does not depend on `{symbol}`")
    stated: dict[str, Any] = {"expression": expression}
    if options.mean_weight:
        (stated["mean_weight"],) = formulas(options.mean_weight, [False])
        if stated["mean_weight"].has(*wrt):
            raise DefinitionError("mean_weight must not depend on a differentiated argument")
    if options.closed_value:
        (stated["closed_value"],) = formulas(options.closed_value, [False])
    if options.closed_grad:
        vectors = [isinstance(symbol, Element) for symbol in wrt]
        stated["closed_gradient"] = formulas(options.closed_grad, vectors)
    if options.requires is not None:
        stated["requires"] = _relations(options.requires, signature, symbols, domains)
    indexed = sp.Tuple(expression, stated.get("mean_weight", 1), *stated.get("requires", ()))
    if needed := _shortest_row(indexed):
        stated["requires"] = (*stated.get("requires", ()), needed <= K)
    doc = inspect.cleandoc(function.__doc__ or "")
    stated = dict(zip(stated, frozen(list(stated.values()), domains), strict=True))
    stated["variables"] = tuple(_intermediates(function, variables, symbols))
    if options.requires is not None:
        stated["requires_at"] = location_of(options.requires)
    elif needed:
        stated["requires_at"] = location
    return Definition(
        signature, doc=doc, location=location, keep_constants=options.keep_constants, **stated
    )


def _shortest_row(formulas: sp.Basic) -> int:
    """The length that fixed indices need of a row, or 0 if any row will do."""
    columns = (x.args[-1] for x in formulas.atoms(Pick, OneHot))
    lengths = [x + 1 if x.is_Integer else K - x for x in columns]
    return max((int(x) for x in lengths if x.is_Integer and x > 1), default=0)


def _intermediates(
    function: Callable[..., Any], variables: Mapping[str, Any], symbols: Mapping[str, Any]
) -> Iterator[tuple[str, sp.Expr]]:
    """The local variables that hold formulas. One that is no valid formula was not used as one."""
    for name, value in variables.items():
        if isinstance(value, sp.Expr) and value.args:
            with contextlib.suppress(DefinitionError):
                formula = _supported(function, value, symbols)
                if formula.free_symbols and not formula.has(UserPrimitive):
                    yield name, formula


def _formulas(
    function: Callable[..., Any],
    result: object,
    symbols: Mapping[str, Any],
    vectors: Sequence[bool],
) -> tuple[sp.Expr, ...]:
    """What `function` returned: one formula for each of `vectors`, which says if it may be one."""
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(vectors):
        raise Mistake(
            f"it returns {len(results)} formulas, not {len(vectors)}", location_of(function)
        )
    formulas = tuple(_formula(function, item, symbols) for item in results)
    if any(is_vector(f) and not vector for f, vector in zip(formulas, vectors, strict=True)):
        raise DefinitionError("the result is a vector; reduce it with sl.sum, sl.prod or sl.pick")
    return formulas


def _relations(
    function: Callable[..., Any], signature: Signature, symbols: Mapping[str, Any], domains: Domains
) -> tuple[sp.Basic, ...]:
    """The conditions that `function` returns, taken apart at each `&`."""
    if not inspect.isfunction(function):
        raise DefinitionError("requires takes a function, such as `lambda x1, x2: x2 > x1`")
    result, location = _call(function, symbols, domains), location_of(function)
    defaults = {
        symbols[x.name]: sp.Rational(repr(x.default))
        for x in signature.inputs
        if x.default is not None
    }
    relations: list[sp.Basic] = []
    for stated in result if isinstance(result, tuple | list) else [result]:
        if not isinstance(stated, Boolean) or isinstance(stated, sp.Expr):
            cause = f"requires must return conditions such as `x2 > x1`, not `{stated}`"
            raise Mistake(cause, location)
        condition = sp.to_nnf(_supported(function, stated, symbols), simplify=False)
        if condition is sp.false:
            raise Mistake("no sample within the domains satisfies `requires`", location)
        for relation in sp.ordered(sp.And.make_args(condition)):
            if relation.xreplace(defaults) is sp.false:
                raise Mistake(f"the defaults do not satisfy {as_defined(relation)}", location)
            relations += [relation] * (relation is not sp.true)
    return tuple(dict.fromkeys(relations))


def _formula(function: Callable[..., Any], result: object, symbols: Mapping[str, Any]) -> sp.Expr:
    if isinstance(result, int | float):
        result = sp.sympify(result)
    if not isinstance(result, sp.Expr):
        raise DefinitionError(f"it must return a SymPy expression, not {type(result).__name__}")
    return _supported(function, result, symbols)


def _supported(function: Callable[..., Any], result: sp.Basic, symbols: Mapping[str, Any]) -> Any:
    require_small(result)
    result = with_needed_constants(result, ())
    if result.has(Index):
        raise Mistake(
            "an sl.Index is left over. Use it only as in `v[j]`, and reduce over it with "
            "sl.sum(..., over=j). For the index as a number, write sl.pick(sl.position(v), j)",
            location_of(function, "Index"),
        )
    unsupported = first_unsupported(result)
    if unsupported is not None:
        name = type(unsupported).__name__ if unsupported.args else str(unsupported)
        raise Mistake(
            f"`{name}` is not supported; docs/language.md lists what is",
            location_of(function, name),
        )
    strangers = result.free_symbols - {K, POSITION, *symbols.values()}
    if strangers:
        raise DefinitionError(f"`{min(map(str, strangers))}` is a symbol but not an argument")
    # A literal such as 0.1 means the decimal that was typed.
    exact = result.xreplace({x: sp.Rational(repr(float(x))) for x in result.atoms(sp.Float)})
    for name, cause in unsupported_orders(exact):
        raise Mistake(cause, location_of(function, name))
    require_small(exact)
    return exact


def _call(
    function: Callable[..., Any],
    symbols: Mapping[str, Any],
    domains: Domains,
    variables: dict[str, Any] | None = None,
) -> object:
    positional, keywords = [], {}
    for name, argument in inspect.signature(function).parameters.items():
        if name not in symbols:
            raise Mistake(f"`{name}` is not one of its arguments", location_of(function))
        if argument.kind is argument.KEYWORD_ONLY:
            keywords[name] = symbols[name]
        else:
            positional.append(symbols[name])
    return run(function, lambda: function(*positional, **keywords), domains, variables)
