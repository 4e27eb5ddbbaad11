"""The table of operations. `graph.Op` says what each field of an entry means.

Call an operation to make a node, as in `where(x < 0, a, b)`. Those in capitals have no operands or
carry data, and the functions beside them make their nodes.
"""

# Entries name operations that are defined further down.
# mypy: disable-error-code="has-type"

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from symloss.ir import ball_arrays, ball_pairs, scans
from symloss.ir.fma import fused_multiply_add
from symloss.ir.graph import CONSTANT as CONSTANT
from symloss.ir.graph import INPUT as INPUT
from symloss.ir.graph import Node, Op, Operand, Type, Varies, constant, is_constant, make, walk


def dot(changes: Sequence[Node], slopes: Sequence[Node]) -> Node:
    """The chain rule's sum, without the terms whose change is 0."""
    terms = [t * slope for t, slope in zip(changes, slopes, strict=True) if not is_constant(t, 0)]
    return sum(terms, constant(0, changes[0].type))


def _same_error(bounds: Any, node: Node, error: Node, *others: Node) -> Node:
    return error


# Arithmetic, in formulas and on the machine.


def _simplify_quotient(a: Node, b: Node) -> Node | None:
    # Only a real 0 absorbs its factor. A float's may be infinite or NaN.
    return a if is_constant(b, 1) or (a.type is Type.REAL and is_constant(a, 0)) else None


def _simplify_product(a: Node, b: Node) -> Node | None:
    if (simpler := _simplify_quotient(a, b)) is not None:
        return simpler
    return _simplify_quotient(b, a)


def _simplify_negative(x: Node) -> Node | None:
    if x.op is CONSTANT:
        return constant(-x.data, x.type)
    return x.args[0] if x.op is negative else None


def _simplify_absolute(x: Node) -> Node | None:
    if x.op is CONSTANT:
        return constant(abs(x.data), x.type)
    return abs(x.args[0]) if x.op in (negative, absolute) else None


def _quotient_tangent(result: Node, x: Sequence[Node], dx: Sequence[Node]) -> Node:
    if is_constant(dx[0], 0):
        return -(dx[1] / x[1]) * result
    return (dx[0] - dot(dx[1:], [result])) / x[1]


add = Op(
    "add",
    2,
    rounds=True,
    symbol="+",
    noun="total",
    simplify=lambda a, b: a if is_constant(b, 0) else b if is_constant(a, 0) else None,
    rational=operator.add,
    floats=np.add,
    balls=np.add,
    llvm=lambda printer, a, b: printer.builder.fadd(a, b),
    pairs=lambda pairs, a, b: pairs.add(a, b),
    tangent=lambda result, x, dx: dx[0] + dx[1],
    error=lambda bounds, node, a, b: bounds.of_sum(node, a, b),
)
subtract = Op(
    "subtract",
    2,
    rounds=True,
    symbol="-",
    noun="difference",
    simplify=lambda a, b: a if is_constant(b, 0) else -b if is_constant(a, 0) else None,
    rational=operator.sub,
    floats=np.subtract,
    balls=np.subtract,
    llvm=lambda printer, a, b: printer.builder.fsub(a, b),
    pairs=lambda pairs, a, b: pairs.add(a, pairs.negative(b)),
    tangent=lambda result, x, dx: dx[0] - dx[1],
    error=lambda bounds, node, a, b: bounds.of_difference(node, a, b),
)
multiply = Op(
    "multiply",
    2,
    rounds=True,
    latency=3,
    symbol="*",
    noun="product",
    simplify=_simplify_product,
    rational=operator.mul,
    floats=np.multiply,
    balls=np.multiply,
    llvm=lambda printer, a, b: printer.multiply(a, b),
    pairs=lambda pairs, a, b: pairs.multiply(a, b),
    tangent=lambda result, x, dx: dot(dx, x[::-1]),
    error=lambda bounds, node, a, b: bounds.of_product(node, a, b),
)
divide = Op(
    "divide",
    2,
    rounds=True,
    latency=12,
    cost=8,
    symbol="/",
    noun="quotient",
    simplify=_simplify_quotient,
    rational=lambda a, b: a / b if b else None,
    floats=np.divide,
    balls=ball_arrays.divide,
    llvm=lambda printer, a, b: printer.builder.fdiv(a, b),
    pairs=lambda pairs, a, b: pairs.divide(a, b),
    tangent=_quotient_tangent,
    error=lambda bounds, node, a, b: bounds.of_quotient(node),
)
negative = Op(
    "negative",
    1,
    symbol="-",
    simplify=_simplify_negative,
    floats=np.negative,
    balls=np.negative,
    llvm=lambda printer, x: printer.negative(x),
    pairs=lambda pairs, x: pairs.negative(x),
    tangent=lambda result, x, dx: -dx[0],
    error=_same_error,
)
absolute = Op(
    "abs",
    1,
    noun="magnitude",
    simplify=_simplify_absolute,
    floats=np.abs,
    balls=np.abs,
    llvm=lambda printer, x: printer.intrinsic("fabs", x),
    pairs=lambda pairs, x: pairs.with_high(abs(x[0]), x),
    tangent=lambda result, x, dx: where(x[0] < 0, -dx[0], where(x[0] > 0, dx[0], 0)),
    error=_same_error,
)
sqrt = Op(
    "sqrt",
    1,
    rounds=True,
    latency=16,
    cost=8,
    noun="root",
    floats=np.sqrt,
    balls=np.sqrt,
    llvm=lambda printer, x: printer.intrinsic("sqrt", x),
    pairs=lambda pairs, x: pairs.square_root(x),
    tangent=lambda result, x, dx: dx[0] / (2 * result),
    error=lambda bounds, node, x: bounds.of_root(node),
)


# Comparisons and choices. The error of a truth value is whether it is undecided.


def _comparison(name: str, symbol: str, test: Callable[..., Any], opposite: Any) -> Op:
    return Op(
        name,
        2,
        Type.BOOL,
        symbol=symbol * (symbol != "=="),
        noun="condition",
        rational=test,
        floats=test,
        balls=lambda a, b: (test(a, b), opposite(a, b)),
        llvm=lambda printer, a, b: printer.builder.fcmp_ordered(symbol, a, b),
        pairs=lambda pairs, a, b: pairs.COMPARISONS[symbol](a, b),
        error=lambda bounds, node, a, b: bounds.too_close(*node.args),
    )


def _connective(name: str, symbol: str, test: Callable[..., Any], dual: Any) -> Op:
    neutral = name == "and"

    def simplify(a: Node, b: Node) -> Node | None:
        known, other = (a, b) if a.op is CONSTANT else (b, a)
        return None if known.op is not CONSTANT else other if known.data == neutral else known

    return Op(
        name,
        2,
        Type.BOOL,
        symbol=symbol,
        noun="condition",
        simplify=simplify,
        floats=test,
        balls=lambda a, b: (test(a[0], b[0]), dual(a[1], b[1])),
        llvm=lambda printer, a, b: getattr(printer.builder, f"{name}_")(a, b),
        error=lambda bounds, node, a, b: bounds.of_connective(node, neutral, a, b),
    )


def _extreme(name: str, symbol: str, exactly: Callable[..., Any], wins: Any) -> Op:
    """`where(wins(a, b), a, b)`, so a NaN in `b` survives and one in `a` does not."""

    def tangent(result: Node, x: Sequence[Node], dx: Sequence[Node]) -> Node:
        # The mean at a tie agrees with `abs` at 0, so kinks that cancel on paper do so here.
        return where(equal(*x), (dx[0] + dx[1]) / 2, where(equal(result, x[0]), *dx))

    holds = operator.le if symbol == "<" else operator.ge
    return Op(
        name,
        2,
        noun="least" if symbol == "<" else "greatest",
        rational=exactly,
        floats=lambda a, b: np.where(wins(a, b), a, b),
        balls=lambda a, b: ball_arrays.where((holds(a, b), holds(b, a)), a, b),
        llvm=lambda printer, a, b: printer.extreme(symbol, a, b),
        pairs=lambda pairs, a, b: pairs.select(pairs.COMPARISONS[symbol](a, b), a, b),
        tangent=tangent,
        error=lambda bounds, node, a, b: bounds.of_extreme(node, wins, a, b),
    )


def _simplify_where(condition: Node, if_true: Node, if_false: Node) -> Node | None:
    if condition.op is CONSTANT:
        return if_true if condition.data else if_false
    return if_true if if_true is if_false else None


less = _comparison("less", "<", operator.lt, operator.ge)
less_equal = _comparison("less_equal", "<=", operator.le, operator.gt)
equal = _comparison("equal", "==", operator.eq, operator.ne)
COMPARISONS = (less, less_equal, equal)
logical_and = _connective("and", "&", np.logical_and, np.logical_or)
logical_or = _connective("or", "|", np.logical_or, np.logical_and)
logical_not = Op(
    "not",
    1,
    Type.BOOL,
    symbol="~",
    noun="condition",
    simplify=lambda x: constant(not x.data, Type.BOOL) if x.op is CONSTANT else None,
    floats=np.logical_not,
    balls=lambda x: x[::-1],
    llvm=lambda printer, x: printer.builder.xor(x, printer.constant(True, Type.BOOL)),
    error=_same_error,
)
minimum = _extreme("minimum", "<", min, operator.lt)
maximum = _extreme("maximum", ">", max, operator.gt)
# With two Python numbers the result is real. Give a node for another type.
where = Op(
    "where",
    3,
    noun="case",
    simplify=_simplify_where,
    floats=np.where,
    balls=ball_arrays.where,
    llvm=lambda printer, *x: printer.builder.select(*x),
    pairs=lambda pairs, *x: pairs.select(*x),
    tangent=lambda result, x, dx: where(x[0], dx[1], dx[2]),
    error=lambda bounds, node, *errors: bounds.of_choice(node, *errors),
)


# In formulas only. `passes.precision.values` lowers them.


def _simplify_times(weight: Node, x: Node) -> Node | None:
    is_plain = isinstance(weight.data, Fraction) or isinstance(x.data, Fraction)
    return weight * x if is_plain else None


def _unless_zero(row: Node) -> Node | None:
    return row if is_constant(row, 0) else None


def _of_row_sum(bounds: Any, node: Node, error: Node) -> Node:
    return bounds.of_row_sum(node, error)


PI = Op("pi", 0)
pi = make(PI, (), None, Type.REAL, Varies.NEVER)
# A call of one of `functions.FUNCTIONS`, whose name is its data.
CALL = Op("call", None, error=lambda bounds, node, *errors: bounds.of_call(node, errors))
# `weight * x`, and 0 where the weight is 0 even if `x` is infinite or NaN.
times = Op(
    "times",
    2,
    rounds=True,
    noun="term",
    simplify=_simplify_times,
    balls=ball_arrays.times,
    tangent=multiply.tangent,
    error=lambda bounds, node, a, b: bounds.of_weighted(node, a, b),
)
row_sum = Op(
    "row_sum",
    1,
    reduces=True,
    noun="total",
    simplify=_unless_zero,
    balls=lambda row: row.sum(axis=1, keepdims=True),
    error=_of_row_sum,
)
row_max = Op(
    "row_max",
    1,
    reduces=True,
    noun="largest",
    balls=lambda row: ball_arrays.pick(row, ball_arrays.is_largest(row)),
    error=lambda bounds, node, row: bounds.of_row_max(row),
)
# The sum of a non-negative row without (one of) its largest elements.
row_rest = Op(
    "row_rest",
    1,
    reduces=True,
    noun="rest",
    balls=lambda row: ball_arrays.pick(row, ~ball_arrays.is_largest(row)),
    error=_of_row_sum,
)
# For each element, the sum of all the other ones, accurate even where it dwarfs them.
others = Op(
    "others", 1, spreads=True, simplify=_unless_zero, balls=ball_arrays.others, error=_of_row_sum
)
# Each element minus the row's largest: exactly 0 at the largest, even an infinite one.
below_max = Op(
    "below_max",
    1,
    spreads=True,
    noun="shifted",
    balls=ball_arrays.below_max,
    error=lambda bounds, node, row: bounds.of_below_max(node, row),
)


def ratio(numerator: int, denominator: int) -> Node:
    """An exact constant: a float literal would limit the wider precisions to 53 bits."""
    return constant(Fraction(numerator, denominator))


# Guards, in formulas only. `passes.precision.flags` has the test by which each flags a sample.


def _guard(name: str, arity: int, reduces: bool = False) -> Op:
    return Op(
        name,
        arity,
        reduces=reduces,
        is_guard=True,
        tangent=lambda result, x, dx: dx[0],
        error=_same_error,
    )


# Flags an infinity or NaN.
finite = _guard("finite", 1)
# Flags NaN, and what is beyond the fourth root of the largest float.
not_huge = _guard("not_huge", 1)
# Flags what is below the fourth root of the smallest normal float, except 0.
not_tiny = _guard("not_tiny", 1)
# As `not_tiny`, and flags 0 too, which may be an underflow.
not_zero = _guard("not_zero", 1)
# (sum, a fraction of one of its terms): flags a sum that is smaller than that.
uncancelled = _guard("uncancelled", 2)
# (a row's sum, the row, a share): flags a row with an element above that share of the sum.
balanced = _guard("balanced", 3, reduces=True)
# (x, condition): flags where the condition holds, which may vary by column only if x does.
unless = _guard("unless", 2)
# Flags every sample.
widened = _guard("widened", 1)
# (x, another form of x): as `finite`, and the later precisions try both forms.
or_else = _guard("or_else", 2)
# See `guarding.tracked` and `guarding.estimated`.
TRACKED, ESTIMATED = _guard("tracked", 1), _guard("estimated", 2)


# Rows, in formulas and on the machine. A label is an input. Each backend has its own loops.

# (row, label): the element at the label.
pick = Op(
    "pick",
    2,
    reduces=True,
    simplify=lambda row, label: None if Varies.BY_COLUMN in row.varies else row,
    pairs=lambda pairs, row, label: (pick(row[0], label[0]), pick(row[1], label[0])),
    error=lambda bounds, node, row, label: bounds.of_pick(node, row),
)
# True in the label's column.
at_label = Op(
    "at_label",
    1,
    Type.BOOL,
    spreads=True,
    noun="is_label",
    error=lambda *_: constant(False, Type.BOOL),
)
ROW_LENGTH = Op("row_length", 0)
# One part of the state that a `folds.Fold` reduces a row to. Its data is (fold, index).
FOLD = Op("fold", None, lambda args, data: args[data[1]].type, reduces=True)


def row_length(type: Type = Type.REAL) -> Node:
    return make(ROW_LENGTH, (), None, type, Varies.NEVER)


POSITION = Op("position", 0)


def position(type: Type = Type.REAL) -> Node:
    """Each element's column, from 0."""
    return make(POSITION, (), None, type, Varies.BY_COLUMN)


# A second index j. `passes.precision.over_j` lowers these, all but `at_j`.

_PAIRS = Varies.BY_COLUMN | Varies.BY_J


def _over_j(name: str, arity: int | None, rule: str, noun: str = "total", **fields: Any) -> Op:
    fields = {"along": Varies.BY_COLUMN, "balls": getattr(ball_pairs, name, None)} | fields

    def error(bounds: Any, node: Node, *errors: Node) -> Node:
        return getattr(bounds.over_j, rule)(node, *errors)

    return Op(name, arity, noun=noun, error=error, **fields)


# A row's element at j.
at_j = Op(
    "at_j",
    1,
    along=Varies.BY_J,
    noun="element",
    simplify=lambda row: None if Varies.BY_COLUMN in row.varies else row,
    floats=scans.at_j,
    balls=lambda columns, row: scans.at_j(row),
    pairs=lambda pairs, row: (at_j(row[0]), at_j(row[1])),
    error=lambda bounds, node, error: at_j(error),
)
sum_over_j = _over_j("sum_over_j", 1, "of_sum")
max_over_j = _over_j("max_over_j", 1, "of_max", "largest")
# The value of the pair (j, i).
transposed = _over_j("transposed", 1, "of_transposed", "element", along=_PAIRS)
# True where a row, or the terms for one i, have their largest value.
at_row_max, at_max_over_j = (
    _over_j(
        name,
        1,
        "of_at_max",
        "is_largest",
        type=Type.BOOL,
        along=along,
        balls=functools.partial(ball_pairs.at_max, axis),
    )
    for name, along, axis in (("at_row_max", Varies.BY_COLUMN, 1), ("at_max_over_j", _PAIRS, 0))
)
# (row, *keys): reductions over the `scans.Stretch` that is their data, in O(K log K).
scan_sum = _over_j("scan_sum", None, "of_scan_sum")
scan_max = _over_j("scan_max", None, "of_scan_max", "largest")
# (weight, power, own power, mask, *keys): the sum of `weight * exp(power)` where the mask holds,
# times `exp(own power)`. Only the result has to be in range.
scan_exp = _over_j("scan_exp", None, "of_scan_exp")
# A computed value that elements are ordered by. In Arb, those that no precision tells apart tie.
sort_key = Op(
    "sort_key",
    1,
    noun="key",
    balls=ball_pairs.sort_key,
    tangent=lambda result, x, dx: dx[0],
    error=_same_error,
)
# On the machine: as `FOLD`, over j. A scan's operands end in its keys, and its data in its stretch.
FOLD_OVER_J, SCAN = (
    Op(name, None, FOLD.type, along=Varies.BY_COLUMN) for name in ("fold_over_j", "scan")
)
SCANS = (scan_sum, scan_max, scan_exp)
OVER_J = (sum_over_j, max_over_j, *SCANS, FOLD_OVER_J, SCAN)


def keys_of(scan: Node) -> tuple[Node, ...]:
    if scan.op is SCAN:
        return scan.args[len(scan.data[0].identity) :]
    return scan.args[4 if scan.op is scan_exp else 1 :]


def has_second_index(nodes: Iterable[Node]) -> bool:
    return any(node.op in OVER_J for node in walk(nodes))


# On the machine only.

# `a * b + c`, rounded once. Nothing else is ever fused, so all machines get the same bits.
fma = Op(
    "fma",
    3,
    rounds=True,
    latency=4,
    floats=fused_multiply_add,
    llvm=lambda printer, *x: printer.intrinsic("fma", *x),
    pairs=lambda pairs, *x: pairs.multiply_add(*x),
)
# The nearest whole number, ties to even.
rint = Op(
    "rint",
    1,
    latency=3,
    floats=np.rint,
    llvm=lambda printer, x: printer.intrinsic("rint", x),
    pairs=lambda pairs, x: pairs.nearest_whole(x),
)
# `x * 2**power`, rounded once, with gradual underflow and overflow to infinity. The power is a
# whole number of the type of x, within ±252 for float32 and ±2044 for float64, or NaN where x is.
# True as its data says that this ends an exponential of at most 1, which takes fewer instructions.
ldexp = Op(
    "ldexp",
    2,
    latency=3,
    floats=lambda x, power: np.ldexp(x, power.astype(np.int32)),
    llvm=lambda printer, x, power: printer.ldexp(x, power),
    pairs=lambda pairs, x, power: pairs.scale(x, power),
)
# `floor(log2(abs(x)))`, subnormals included. For an infinity it is more than for any finite
# number, and for 0 and NaN it is unspecified.
exponent = Op(
    "exponent",
    1,
    floats=lambda x: np.where(np.isinf(x), abs(x), (np.frexp(x)[1] - 1).astype(x.dtype)),
    llvm=lambda printer, x: printer.exponent(x),
    pairs=lambda pairs, x: (exponent(x[0]), pairs.ZERO),
)
copysign = Op(
    "copysign",
    2,
    floats=np.copysign,
    llvm=lambda printer, *x: printer.intrinsic("copysign", *x),
    pairs=lambda pairs, x, sign: pairs.with_high(copysign(x[0], sign[0]), x),
)
CONVERT = Op("convert", 1, lambda args, type: type)
# Steps of Horner's scheme in double-double, which keep their errors aside until its end.
HORNER_STEP = Op("horner_step", 3, pairs=lambda pairs, *x: pairs.horner_step(*x))
DOMINANT_STEP = Op("dominant_step", 3, pairs=lambda pairs, *x: pairs.dominant_step(*x))
HORNER_END = Op("horner_end", 1, pairs=lambda pairs, x: pairs.horner_end(x))


def convert(x: Node, type: Type) -> Node:
    return x if x.type is type else CONVERT(x, data=type)


def horner_step(a: Node, x: Node, c: Operand, dominant: bool = False) -> Node:
    """`fma` in a chain. `dominant` promises that `a * x` is less than half of `c` in magnitude."""
    if x.type is not Type.DOUBLE_DOUBLE:
        return fma(a, x, c)
    return (DOMINANT_STEP if dominant else HORNER_STEP)(a, x, c)


def horner_end(chain: Node) -> Node:
    return HORNER_END(chain) if chain.op in (DOMINANT_STEP, HORNER_STEP) else chain
