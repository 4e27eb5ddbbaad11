"""What a definition may contain, and how large it may be."""

import functools
from collections.abc import Iterator, Sequence

import sympy as sp
from sympy.core.relational import Relational

from symloss.errors import DefinitionError
from symloss.language.pairs import AtJ, Constant, OverJ, RowMax
from symloss.language.primitive import Primitive
from symloss.language.rows import OneHot, Pick, RowProduct, RowSum

MAX_SIZE = 1_000
MAX_WRITTEN_SIZE = 10_000
MAX_DEPTH = 32
MAX_DERIVED_SIZE = 40_000
MAX_KERNEL_OPERATIONS = 8_000
MAX_NUMBER_BITS = 4_096

# fmt: off
_SUPPORTED = (
    sp.Add, sp.Mul, sp.Pow, sp.Symbol, sp.Rational, sp.Float, type(sp.pi), type(sp.E),
    # The largest of no terms.
    type(-sp.oo),
    sp.exp, sp.log, sp.Abs, sp.sign, sp.Min, sp.Max, sp.Heaviside, sp.KroneckerDelta,
    sp.Piecewise, sp.functions.elementary.piecewise.ExprCondPair,
    Relational, sp.And, sp.Or, sp.Not, sp.ITE, sp.logic.boolalg.BooleanAtom,
    sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc,
    sp.asin, sp.acos, sp.atan, sp.acot, sp.asec, sp.acsc,
    sp.sinh, sp.cosh, sp.tanh, sp.coth, sp.sech, sp.csch,
    sp.asinh, sp.acosh, sp.atanh, sp.acoth, sp.asech, sp.acsch,
    sp.erf, sp.erfc, sp.gamma, sp.loggamma, sp.factorial, sp.binomial, sp.beta,
    RowSum, RowProduct, RowMax, Pick, OneHot, AtJ, OverJ, Constant, Primitive,
    sp.polygamma, sp.besseli, sp.lowergamma, sp.uppergamma, sp.betainc, sp.betainc_regularized,
)
# fmt: on
_HIGHEST_ORDER = {sp.polygamma: 3, sp.besseli: 1}


def measure(expression: sp.Basic) -> tuple[int, int]:
    """The size and depth of the expression written out as a tree, found without writing it out."""
    known: dict[int, tuple[int, int]] = {}
    stack = [expression]
    # Holding on to the nodes keeps their ids unique: some classes build `args` on demand.
    children: dict[int, tuple[sp.Basic, ...]] = {}
    while stack:
        node = stack[-1]
        args = children.setdefault(id(node), node.args)
        pending = [arg for arg in args if id(arg) not in known]
        if pending:
            stack.extend(pending)
            continue
        below = [known[id(arg)] for arg in args]
        known[id(stack.pop())] = (
            1 + sum(size for size, _ in below),
            1 + max((depth for _, depth in below), default=0),
        )
    return known[id(expression)]


def require_small(expression: sp.Basic) -> None:
    size, depth = measure(expression)
    if depth > MAX_DEPTH:
        raise DefinitionError(f"the formula is nested {depth} deep, and the limit is {MAX_DEPTH}")
    if size > MAX_WRITTEN_SIZE:
        raise DefinitionError(
            f"written out, the formula has more than {MAX_WRITTEN_SIZE:,} operations"
        )
    if (
        size > MAX_SIZE
        and sum(len(x.args) for x in set(sp.preorder_traversal(expression))) > MAX_SIZE
    ):
        raise DefinitionError(f"the formula has more than {MAX_SIZE:,} operations")
    for number in expression.atoms(sp.Rational):
        if max(abs(number.p), number.q).bit_length() > MAX_NUMBER_BITS:
            raise DefinitionError(f"the formula holds a number of over {MAX_NUMBER_BITS:,} bits")


def require_derivable(expression: sp.Basic, wrt: Sequence[sp.Symbol]) -> None:
    """Refuse before differentiating: the product rule alone squares the length of a product."""
    if derivative_size(expression, wrt) > MAX_DERIVED_SIZE:
        raise DefinitionError(
            f"a derivative of the formula would have over {MAX_DERIVED_SIZE:,} operations, "
            "which is the limit"
        )


def derivative_size(expression: sp.Basic, wrt: Sequence[sp.Symbol]) -> int:
    """About how large all the first derivatives are, written out."""

    @functools.cache
    def sizes(node: sp.Basic) -> tuple[int, int]:
        """Its size, and about that of its derivative."""
        parts = [sizes(arg) for arg in node.args]
        size = 1 + sum(size for size, _ in parts)
        slopes = [slope for _, slope in parts if slope]
        copies = 0 if isinstance(node, sp.Add) else len(slopes)
        return size, int(node in wrt) + sum(slopes) + copies * size

    return sizes(expression)[1]


def first_unsupported(expression: sp.Basic) -> sp.Basic | None:
    nodes = sp.preorder_traversal(expression)
    return next((node for node in nodes if not isinstance(node, _SUPPORTED)), None)


def unsupported_orders(expression: sp.Basic) -> Iterator[tuple[str, str]]:
    """The name of each function that has an order which kernels lack, and what to say."""
    for kind, highest in _HIGHEST_ORDER.items():
        for order in sorted({x.args[0] for x in expression.atoms(kind)}, key=str):
            if not (order.is_Integer and 0 <= order <= highest):
                name = kind.__name__
                yield name, f"`{name}` takes a whole order from 0 to {highest}, not {order}"
