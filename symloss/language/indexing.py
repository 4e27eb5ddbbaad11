"""What definitions write to reduce and index vectors: `sl.sum`, `sl.pick` and the like."""

from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symloss.errors import DefinitionError
from symloss.language.pairs import Constant, MaxOverJ, RowMax, SumOverJ, at_j, reads_i, with_leaves
from symloss.language.rows import (
    POSITION,
    ClassLabel,
    Index,
    Indexed,
    K,
    OneHot,
    Pick,
    RowProduct,
    RowSum,
    is_vector,
)


def sum(vector: Any, *, over: Index | None = None, where: Any = True) -> Any:
    """The sum of a vector's elements, or with `over` the vector of sums over that index.

    Only the terms at which `where` holds are evaluated.
    """
    return _reduced("sum", vector, over, where, RowSum, SumOverJ, sp.S.Zero)


def prod(vector: Any, *, over: Index | None = None, where: Any = True) -> Any:
    """As `sum`, for a product of factors that are not negative."""

    def over_j(factor: sp.Expr, condition: Boolean) -> sp.Expr:
        return sp.exp(SumOverJ(sp.log(factor), condition))

    return _reduced("prod", vector, over, where, RowProduct, over_j, sp.S.One)


def max(vector: Any, *, over: Index | None = None, where: Any = True) -> Any:
    """As `sum`, for the largest term. Terms that tie for it share its derivative equally."""
    return _reduced("max", vector, over, where, RowMax, MaxOverJ, -sp.oo)


def min(vector: Any, *, over: Index | None = None, where: Any = True) -> Any:
    """As `max`, for the smallest term."""
    return -_reduced("min", -_formula("min", vector), over, where, RowMax, MaxOverJ, -sp.oo)


def cumsum(vector: Any) -> Any:
    """The running sum: each element plus all that come before it."""
    j = Index()
    term = pick(_vector("cumsum", vector), j)
    return sum(term, over=j, where=pick(POSITION, j) <= POSITION)


def position(vector: Any) -> Any:
    """The vector of a vector's positions: 0 to K - 1."""
    _vector("position", vector)
    return POSITION


def size(vector: Any) -> Any:
    """The number of a vector's elements."""
    _vector("size", vector)
    return K


def constant(value: Any) -> Any:
    """The value, with no derivative: PyTorch's `detach`."""
    return Constant(_formula("constant", value))


def pick(vector: Any, index: Any) -> Any:
    """The element of a vector at a `Label` argument, an `Index` or a whole number."""
    vector = _vector("pick", vector)
    if not isinstance(index, Index):
        return _in_column(vector, _column("pick", index))
    if vector.has(Indexed):
        raise DefinitionError(_THREE_INDICES)
    return Indexed(vector, index)


def one_hot(label: Any) -> Any:
    """The vector that is 1 at a `Label` argument or a whole number, and 0 elsewhere."""
    return OneHot(_column("one_hot", label))


_THREE_INDICES = (
    "this uses three indices at once, and a formula can have two: a bare vector's own, and one "
    "sl.Index. Sum over one index first, and take sl.pick of the result"
)


def _reduced(
    caller: str,
    term: Any,
    over: Index | None,
    where: Any,
    of_row: Callable[[sp.Expr], sp.Expr],
    over_j: Callable[[sp.Expr, Boolean], sp.Expr],
    neutral: sp.Expr,
) -> sp.Expr:
    term, where = _formula(caller, term), sp.sympify(where)
    if not isinstance(where, Boolean) or isinstance(where, sp.Expr):
        raise DefinitionError(f"`where` takes a condition such as `time[j] >= time`, not `{where}`")
    if not (over is None or isinstance(over, Index)):
        raise DefinitionError(f"`over` takes an sl.Index(), not {over!r}")
    both = sp.Tuple(term, where)
    indexed, has_own = both.atoms(Indexed), _has_bare_vector(both)
    outer = {x.args[1] for x in indexed} - {over}
    if len(outer) > 1 or (outer and has_own and over is not None):
        raise DefinitionError(_THREE_INDICES)
    if over is None and not has_own:
        _vector(caller, sp.S.Zero if outer else term)
    if not (outer or (over is not None and has_own)):
        row, where = both.xreplace({x: x.args[0] for x in indexed})
        if where is sp.true:
            return of_row(row)
        return of_row(sp.Piecewise((row, where), (neutral, True)))
    # The index that is summed over becomes j, and the other one a bare vector's own.
    if over is None:
        hidden = {x: sp.Dummy(real=True) for x in indexed}
        pair = at_j(both.xreplace(hidden)).xreplace({y: x.args[0] for x, y in hidden.items()})
    else:
        pair = both.xreplace(
            {x: at_j(x.args[0]) if x.args[1] == over else x.args[0] for x in indexed}
        )
    return Indexed(over_j(*pair), *outer) if outer else over_j(*pair)


def _in_column(vector: sp.Expr, column: sp.Expr) -> sp.Expr:
    if not vector.has(Indexed):
        return Pick(vector, column)
    # An element at an index stays outside, where the sum over that index will find it.
    hidden = {x: sp.Dummy(real=True) for x in vector.atoms(Indexed)}
    picked = with_leaves(vector.xreplace(hidden), lambda leaf: Pick(leaf, column))
    return picked.xreplace({y: x for x, y in hidden.items()})


def _has_bare_vector(expression: sp.Basic) -> bool:
    return reads_i(expression.xreplace({x: sp.Dummy(real=True) for x in expression.atoms(Indexed)}))


def _formula(caller: str, value: Any) -> sp.Expr:
    if not isinstance(value, sp.Expr | int | float):
        raise DefinitionError(
            f"sl.{caller} takes a formula, not `{value}`. To count where a condition holds, "
            "write sl.sum(1, where=condition)"
        )
    return sp.sympify(value)


def _vector(caller: str, vector: object) -> sp.Expr:
    if not (isinstance(vector, sp.Expr) and is_vector(vector)):
        raise DefinitionError(
            f"sl.{caller} takes an expression of a Vector argument, and {vector} is none. "
            "A definition gives the loss of one sample and cannot reduce over samples"
        )
    return vector


def _column(caller: str, index: object) -> sp.Expr:
    if isinstance(index, ClassLabel):
        return index
    number = sp.sympify(index) if isinstance(index, int | sp.Expr) else None
    if number is None or not number.is_integer or is_vector(number) or number.has(Indexed):
        raise DefinitionError(
            f"sl.{caller} takes an argument declared sl.Label, an sl.Index() or one whole number, "
            f"not {index}. For a part of a vector, write a condition on sl.position as `where`"
        )
    return K + number if number.is_Integer and number < 0 else number
