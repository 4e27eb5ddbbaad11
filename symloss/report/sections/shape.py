"""Convexity and the best constant prediction, each with how far it is known."""

from collections.abc import Iterator

import sympy as sp

from symloss.derive.terms import size
from symloss.report.analysis import behaviour, constants, convexity
from symloss.report.analysis.familiar import MAX_SIZE
from symloss.report.document import Block, Inline, listed, say
from symloss.report.sections import plots
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.math import EQUALS

_PROOFS = {
    "curvature": "its second derivative is nowhere negative",
    "kinks": "it is continuous, its second derivative is nowhere negative, and its slope never "
    "falls where the formula changes",
    "composition": "it is made of convex functions by operations that keep convexity",
}


def convex(subject: Subject) -> Iterator[Block]:
    derivation, names = subject.derivation, listed([subject.whole(x) for x in subject.wrt])
    jointly = ["jointly "] * (len(subject.wrt) > 1)
    witness, how = subject.convexity
    if how:
        yield say("The loss is ", *jointly, "convex in ", *names, f": {_PROOFS[how]}.")
        return
    if witness is None:
        text: list[Inline] = [
            f"Convexity was not proved. None of {convexity.SEARCHED} sampled points refutes it."
        ]
    else:
        text = ["The loss is not ", *jointly, "convex in ", *names, ". At "]
        text += [*plots.stated(subject, witness.point), ", ", *_fault(subject, witness), "."]
    if jointly:
        for x in subject.wrt:
            refuted = witness is not None and witness.variable == x
            if not refuted and convexity.proof(derivation, [x]):
                text += [" It is convex in ", subject.whole(x), " alone."]
    yield say(*text)


def _fault(subject: Subject, witness: convexity.Witness) -> list[Inline]:
    amount = m.number(witness.curvature, 3)
    if witness.variable is None:
        directions = [x for x in witness.point if x not in subject.derivation.facts.domains]
        return [
            "its second derivative in the direction that moves ",
            *listed([*map(subject.whole, subject.wrt)]),
            " by ",
            *listed([*map(subject.whole, directions)]),
            " is ",
            amount,
        ]
    x = subject.show(witness.variable)
    if witness.further is None:
        return ["its second derivative in ", x, " is ", amount]
    return [
        "its slope changes by ",
        amount,
        " on the way to ",
        x + EQUALS + m.number(witness.further),
    ]


def convexity_in_brief(subject: Subject) -> str:
    witness, how = subject.convexity
    if witness:
        return "not jointly" if len(subject.wrt) > 1 else "no"
    return "yes" if how else "not proved"


def best_constants(subject: Subject) -> dict[sp.Symbol, constants.Solved | constants.Quantile]:
    derivation, found = subject.derivation, {}
    for index, x in enumerate(subject.wrt):
        curvature = derivation.stable.hessian_diagonal[index]
        best = constants.quantile(
            curvature, behaviour.kinks(derivation, index) or [], derivation.facts
        )
        gradient = subject.familiar.gradient[index]
        solvable = not subject.familiar.chain and size(gradient) <= MAX_SIZE
        if answer := best or (solvable and constants.solved(gradient, x, derivation.facts)):
            found[x] = answer
    return found


def constant_in_brief(
    subject: Subject, x: sp.Symbol, best: constants.Solved | constants.Quantile
) -> list[Inline]:
    show = subject.show
    if isinstance(best, constants.Solved):
        return [show(best.quantity) + EQUALS + show(best.value)]
    if best.level == sp.S.Half:
        return [show(x), " is a median of ", show(best.of)]
    return [show(x), " is a quantile of ", show(best.of), " at level ", show(best.level)]


def best_constant(subject: Subject) -> Iterator[Block]:
    found, text = best_constants(subject), list[Inline]()
    for x, best in found.items():
        others = listed([subject.whole(y) for y in subject.wrt if y != x])
        held = [", with ", *others, " held fixed"] if others else []
        is_convex = subject.convexity[1] or (others and convexity.proof(subject.derivation, [x]))
        text += ["If all samples get the same prediction", *held, ", the summed loss is "]
        text += ["least" if is_convex else "stationary", " where "]
        text += [*constant_in_brief(subject, x, best), ". "]
    if any(isinstance(best, constants.Solved) for best in found.values()):
        text.append("A bar is the mean over the samples.")
    yield say(*text or ["No closed form was found for the best constant prediction."])
