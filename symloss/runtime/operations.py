"""The operations of a graph besides Python's operators and the mathematical functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from symloss.runtime.graph import (
    Node,
    Number,
    Operand,
    Type,
    Varies,
    apply,
    constant,
    make,
    rebuild,
    transform,
    variable,
    walk,
)

# In formulas and on the machine.


def where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    """A select. With two Python numbers the result is real: give a node for another type."""
    return apply("where", condition, if_true, if_false)


def has_support(node: Node) -> bool:
    """Whether it is `where(support, value, nan)`: NaN is then the right result outside."""
    return node.op == "where" and node.args[2].data is math.nan


def equal(a: Operand, b: Operand) -> Node:
    return apply("equal", a, b)


def minimum(a: Operand, b: Operand) -> Node:
    """`where(a < b, a, b)`, so a NaN in `b` survives and one in `a` does not."""
    return apply("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Node:
    """`where(a > b, a, b)`, so a NaN in `b` survives and one in `a` does not."""
    return apply("maximum", a, b)


def sqrt(x: Operand) -> Node:
    return apply("sqrt", x)


def pick(row: Operand, label: Node) -> Node:
    """The element of `row` at `label`, which is an input."""
    return apply("pick", row, label)


def at_label(label: Node) -> Node:
    """True in the column that `label`, an input, names."""
    return apply("at_label", label)


def row_length(type: Type = Type.REAL) -> Node:
    return make("row_length", (), None, type, Varies.NEVER)


# In formulas only.


def ratio(numerator: int, denominator: int) -> Node:
    """An exact constant: a float literal would limit the wider precisions to 53 bits."""
    return constant(Fraction(numerator, denominator))


pi = make("pi", (), None, Type.REAL, Varies.NEVER)


def times(weight: Operand, x: Operand) -> Node:
    """`weight * x`, and 0 where `weight` is 0 even if `x` is infinite or NaN."""
    return apply("times", weight, x)


def row_sum(row: Operand) -> Node:
    return apply("row_sum", row)


def row_max(row: Node) -> Node:
    return apply("row_max", row)


def row_rest(row: Node) -> Node:
    """The sum of a non-negative row without (one of) its largest elements."""
    return apply("row_rest", row)


def others(row: Operand) -> Node:
    """For each element, the sum of all the other ones, accurate even where it dwarfs them."""
    return apply("others", row)


def below_max(row: Node) -> Node:
    """Each element minus the row's largest: exactly 0 at the largest, even an infinite one."""
    return apply("below_max", row)


# Guards, in formulas only. Each returns its argument, and marks the sample as doubtful where its
# test fails; doubtful samples are computed again with more precision.

GUARDS = (
    "finite",
    "not_huge",
    "not_tiny",
    "not_zero",
    "uncancelled",
    "balanced",
    "unless",
    "widened",
    "estimated",
    "tracked",
    "or_else",
)


def finite(x: Node) -> Node:
    """Doubt an infinite or NaN `x`."""
    return apply("finite", x)


def not_huge(x: Node) -> Node:
    """Doubt an `x` that is NaN or beyond the fourth root of the largest float."""
    return apply("not_huge", x)


def not_tiny(x: Node) -> Node:
    """Doubt a non-zero `x` below the fourth root of the smallest normal float."""
    return apply("not_tiny", x)


def not_zero(x: Node) -> Node:
    """As `not_tiny`, and doubt 0 too, which may be an underflow."""
    return apply("not_zero", x)


def uncancelled(x: Node, term: Operand) -> Node:
    """Doubt a sum `x` that is smaller than `term`, a fraction of one of its terms."""
    return apply("uncancelled", x, term)


def balanced(total: Node, row: Node, share: Operand) -> Node:
    """Doubt the sum `total` of a `row` that has an element above that share of it."""
    return apply("balanced", total, row, share)


def widened(x: Node) -> Node:
    """Always doubt `x`."""
    return apply("widened", x)


def unless(x: Node, condition: Node) -> Node:
    """Doubt `x` where the condition holds. That may vary by column only if `x` does."""
    return apply("unless", x, condition)


def tracked(x: Node, predictions: Sequence[Node] = (), data: Sequence[Node] = ()) -> Node:
    """Carry a running error bound to `x`, and doubt it where that passes the accuracy bound.

    The bound grows with the sensitivity of `x` to the listed inputs: to `predictions` everywhere,
    and to `data` except where that is exactly 0 or 1. Leave labels and counts out. The node's
    `data` holds `(name, is_prediction)` for each: `tracked(gradient, [logit], [target, gamma])`.
    """
    return apply("tracked", x, data=_sensitive(predictions, data))


def estimated(
    x: Node, limit: Operand, predictions: Sequence[Node] = (), data: Sequence[Node] = ()
) -> Node:
    """Doubt an `x` whose roundings add up to over `limit` times |x| plus its sensitivity.

    This is cheaper than `tracked` and doubts less, but `limit` has to be measured. The inputs are
    listed as they are there. No row may have a part in `x`.
    """
    return apply("estimated", x, limit, data=_sensitive(predictions, data))


def or_else(x: Node, other_form: Node) -> Node:
    """As `finite`. The later precisions also try another form of `x`, which is equal on paper."""
    return apply("or_else", x, other_form)


def forms_of(outputs: Sequence[Node]) -> list[list[Node]]:
    """The outputs without guards, and then with each further form that they have."""
    forms = [unguarded(outputs)]
    if any(x.op == "or_else" for x in walk(outputs)):
        # The arguments as they were, so that `or_else(a, or_else(b, c))` keeps its last two.
        forms += forms_of(
            transform(outputs, lambda x, args: x.args[1] if x.op == "or_else" else rebuild(x, args))
        )
    return forms


def unguarded(nodes: Sequence[Node]) -> list[Node]:
    return transform(nodes, lambda x, args: args[0] if x.op in GUARDS else rebuild(x, args))


def _sensitive(predictions: Sequence[Node], data: Sequence[Node]) -> tuple[tuple[str, bool], ...]:
    return (*((node.data, True) for node in predictions), *((node.data, False) for node in data))


# On the machine only.


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    """`a * b + c`, rounded once. Nothing else is ever fused, so all machines get the same bits."""
    return apply("fma", a, b, c)


def horner_step(a: Node, x: Node, c: Operand, dominant: bool = False) -> Node:
    """`fma` in a chain. Double-double keeps the errors aside until `horner_end` takes them in.

    `dominant` promises that `a * x` is less than half of `c` in magnitude.
    """
    if x.type is not Type.DOUBLE_DOUBLE:
        return fma(a, x, c)
    return apply("dominant_step" if dominant else "horner_step", a, x, c)


def horner_end(chain: Node) -> Node:
    return apply("horner_end", chain) if chain.op in ("dominant_step", "horner_step") else chain


def rint(x: Node) -> Node:
    """The nearest whole number, ties to even."""
    return apply("rint", x)


def ldexp(x: Operand, power: Node) -> Node:
    """`x * 2**power`, rounded once, with gradual underflow and overflow to infinity.

    `power` is a whole number of the type of `x`, within ±252 for float32 and ±2044 for float64.
    Where `x` is NaN, `power` may be NaN too, and so is the result.
    """
    return apply("ldexp", x, power)


def exponent(x: Node) -> Node:
    """`floor(log2(abs(x)))` for finite non-zero `x`, subnormals included.

    For an infinity it is more than for any finite number. For 0 and NaN it is unspecified.
    """
    return apply("exponent", x)


def copysign(magnitude: Operand, sign: Node) -> Node:
    return apply("copysign", magnitude, sign)


def convert(x: Node, type: Type) -> Node:
    return x if x.type is type else apply("convert", x, data=type)


@dataclass(frozen=True)
class Fold:
    """The one reduction that targets implement: an associative, commutative merge of states.

    A state is a tuple of nodes. A target may merge the states of a row's elements in any order,
    and pads with `identity`.
    """

    name: str
    identity: tuple[Number, ...]
    merge: Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]]

    @staticmethod
    def operands(types: Sequence[Type]) -> tuple[list[Node], list[Node]]:
        """Two states of placeholder inputs, to trace `merge` on."""
        left, right = (
            [variable(f"{side}[{i}]", Varies.BY_ELEMENT, type) for i, type in enumerate(types)]
            for side in ("left", "right")
        )
        return left, right

    def __call__(self, *state: Node) -> list[Node]:
        """The merged state of a row, each of whose elements starts as `state`."""
        return [apply("fold", *state, data=(self, index)) for index in range(len(state))]
