"""Losses fitted to a few observations, with one prediction for all of them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from symloss.report.analysis import constants
from symloss.report.analysis.forms import Mean
from symloss.report.analysis.numbers import span
from symloss.report.document import Block, Curve, Figure, Inline, Panel, say
from symloss.report.observations import Observations
from symloss.report.sections import plots, shape
from symloss.report.sections.model import LIKELIHOOD, TOTAL_LOSS
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.math import EQUALS

_ZOOMS = 3
_ONE_LINE = 12

Sample = dict[sp.Symbol, sp.Expr]


def fit(subject: Subject, data: Observations) -> Iterator[Block]:
    facts, (x,) = subject.derivation.facts, subject.wrt
    observed = {y: data[y.name] for y in facts.targets}
    samples = [
        {y: sp.Rational(repr(value)) for y, value in zip(observed, row, strict=True)}
        for row in zip(*observed.values(), strict=True)
    ]
    if any(y not in subject.defaults for y in subject.notation.parameters if y in facts.domains):
        yield say(subject.name, " has a parameter without a default, so it is not fitted.")
        return
    held = observed | {y: [float(value)] for y, value in subject.defaults.items()}
    short = {y: values for y, values in held.items() if len(values) <= _ONE_LINE}
    opening: list[Inline] = ["Take ", subject.name]
    opening += [" with ", *plots.stated(subject, short), ". "] if short else [". "]
    for y in (y for y in observed if y not in short):
        opening += [
            "The values of ",
            subject.show(y),
            f" are {', '.join(f'{v:g}' for v in held[y])}. ",
        ]
    points = plots.grid(*_stretch(subject, observed))
    totals = _totals(subject, samples, points)
    if not subject.derivation.steps:
        yield say(*opening, *_optimum(subject, samples, points, totals))
        return
    probability = subject.textbook(subject.definition.expression).xreplace(subject.defaults)
    likelihood = sp.Mul(*(probability.xreplace(sample) for sample in samples))
    yield say(*opening, "The likelihood of these data is")
    yield subject.layout.display((LIKELIHOOD, subject.textbook(likelihood)))
    yield say(*_optimum(subject, samples, points, totals))
    (heights,) = subject.numbers([likelihood], {x: np.array(points)[:, None]})
    panels = [
        Panel(LIKELIHOOD, [Curve([], list(heights[:, 0]))]),
        Panel(TOTAL_LOSS, [Curve([], totals)]),
    ]
    yield Figure(
        subject.show(x),
        points,
        panels,
        ["The likelihood and the summed loss of ", subject.name, "."],
    )


def _stretch(subject: Subject, observed: dict[sp.Symbol, Sequence[float]]) -> tuple[float, float]:
    """The usual stretch of the prediction's domain, widened to take in the data."""
    domain = subject.derivation.facts.domains[subject.wrt[0]]
    values = [*span(domain), *(value for column in observed.values() for value in column)]
    return max(min(values), domain.low), min(max(values), domain.high)


def _totals(subject: Subject, samples: list[Sample], points: list[float]) -> list[float]:
    example = plots.example(subject)
    each = [
        plots.along(
            subject, subject.wrt[0], points, example | {y: [float(v)] for y, v in s.items()}
        )[0]
        for s in samples
    ]
    return [sum(column) for column in zip(*each, strict=True)]


def _optimum(
    subject: Subject, samples: list[Sample], points: list[float], totals: list[float]
) -> list[Inline]:
    (x,), show = subject.wrt, subject.show
    best = shape.best_constants(subject).get(x)
    extreme = "greatest" if subject.convexity[1] else "stationary"
    lead = (
        f"It is {extreme}"
        if subject.derivation.steps
        else f"The summed loss is {extreme.replace('greatest', 'least')}"
    )
    if isinstance(best, constants.Solved):
        means = {
            mean: sp.Add(*(mean.args[0].xreplace(sample) for sample in samples)) / len(samples)
            for mean in best.value.atoms(Mean)
        }
        value = best.value.xreplace(means).xreplace(subject.defaults)
        if value.is_finite:
            return [
                f"{lead} where ",
                show(best.quantity) + EQUALS + show(best.value) + EQUALS + show(value),
                ".",
            ]
    if isinstance(best, constants.Quantile):
        values = [best.of.xreplace(sample | subject.defaults) for sample in samples]
        rank = math.ceil(best.level.xreplace(subject.defaults) * len(samples))
        value = sorted(values)[max(rank - 1, 0)]
        where = shape.constant_in_brief(subject, x, best)
        return [f"{lead} where ", *where, ", such as ", show(value), "."]
    for _ in range(_ZOOMS):
        least = int(np.argmin(np.nan_to_num(totals, nan=np.inf)))
        points = plots.grid(points[max(least - 1, 0)], points[min(least + 1, len(points) - 1)])
        totals = _totals(subject, samples, points)
    found = show(x) + m.infix(r"\approx", "≈") + m.number(round(points[len(points) // 2], 4), 3)
    return ["A search on a grid finds the least summed loss at ", found, "."]
