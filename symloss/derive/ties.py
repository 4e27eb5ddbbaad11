"""Derivatives where several kinks meet.

Each kink has its own convention at a tie, and mixed conventions can add up to no derivative at all:
`max(z, 0) + log(1 + exp(-|z|))` is smooth, yet its parts would give it slope 1 at 0. Taken from one
side together they give a one-sided derivative, which is the derivative wherever there is one.
"""

import collections
from collections.abc import Collection

import sympy as sp

from symloss.derive.facts import Facts
from symloss.derive.kinks import Extreme, Magnitude, Maximum, Signum, Where
from symloss.derive.terms import partition
from symloss.language.pairs import reads_j

_INEQUALITIES = (sp.Lt, sp.Le, sp.Gt, sp.Ge)


def from_one_side(expression: sp.Expr, facts: Facts, order: int) -> sp.Expr:
    """The expression to differentiate `order` times. It differs from the given one only at ties.

    Kinks that each take the mean of their sides already add up to the mean of the whole, which is
    what keeps a perfect box in place. Their products in a second derivative would not.
    """
    # For each place where something switches: the kinks there, and the sign of their own argument.
    places: dict[sp.Expr, dict[sp.Basic, int]] = collections.defaultdict(dict)
    for node in sp.preorder_traversal(expression):
        # Which pairs a sum takes is no convention: a rank would change with it.
        is_border = isinstance(node, _INEQUALITIES) and not reads_j(node)
        if (is_border or isinstance(node, Magnitude | Extreme)) and facts.varies(node):
            place, sign = _normalised(_argument(node), facts)
            places[place][node] = sign
    sides: dict[sp.Basic, int] = {}
    for kinks in places.values():
        conditions = [kink for kink in kinks if isinstance(kink, _INEQUALITIES)]
        if len(conditions) < len(kinks) > 1 and not (order == 1 and _take_the_mean(kinks)):
            # A Piecewise says which side its border belongs to, and the other kinks follow it.
            side = next(
                (kinks[x] * (1 if isinstance(x, sp.Ge | sp.Le) else -1) for x in conditions), 1
            )
            sides |= {kink: side * sign for kink, sign in kinks.items()}

    def rebuilt(node: sp.Basic) -> sp.Basic:
        if not node.has(*sides):
            return node
        args = [rebuilt(arg) for arg in node.args]
        return _sided(node, args, sides[node] > 0) if node in sides else node.func(*args)

    return rebuilt(expression) if sides else expression


def _take_the_mean(kinks: Collection[sp.Basic]) -> bool:
    halves = [x for x in kinks if isinstance(x, Extreme) and x.args[2] == sp.S.Half]
    is_nested = any(arg.has(*kinks) for kink in kinks for arg in kink.args)
    return (
        bool(halves)
        and not is_nested
        and all(x in halves or isinstance(x, Magnitude) for x in kinks)
    )


def without_zero_signs(second_derivative: sp.Expr) -> sp.Expr:
    """A second derivative multiplies slopes of `|u|`, and their product at 0 should not be 0."""
    return second_derivative.replace(Signum, lambda u: Where(u >= 0, 1, -1))


def _argument(kink: sp.Basic) -> sp.Expr:
    """What is positive where an inequality holds, or an extreme takes its first argument."""
    if isinstance(kink, Magnitude):
        return kink.args[0]
    if isinstance(kink, Extreme):
        return kink.direction * (kink.args[0] - kink.args[1])
    return kink.gts - kink.lts


def _normalised(argument: sp.Expr, facts: Facts) -> tuple[sp.Expr, int]:
    """The argument without the factors whose sign is known, and the sign that those had."""
    scale, rest = partition(argument, lambda x: facts.sign(x) != 0 and not facts.varies(x))
    rest = rest.as_content_primitive()[1]
    flip = -1 if rest.could_extract_minus_sign() else 1
    return flip * rest, flip * facts.sign(scale)


def _sided(kink: sp.Basic, args: list[sp.Basic], is_positive: bool) -> sp.Basic:
    """The kink, with a tie counted as a positive or as a negative argument."""
    if isinstance(kink, Magnitude):
        return Maximum(args[0], -args[0], int(is_positive))
    if isinstance(kink, Extreme):
        return kink.func(*args[:2], int(is_positive))
    greater, lesser = args if isinstance(kink, sp.Gt | sp.Ge) else args[::-1]
    return (sp.Ge if is_positive else sp.Gt)(greater, lesser)
