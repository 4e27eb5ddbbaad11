"""A loss and its gradient along one prediction, with everything else held at example values."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sympy as sp

from symloss.ir.signature import LABEL, Domain
from symloss.language.domains import contains
from symloss.language.rows import Element, K
from symloss.report.analysis.forms import Antilog
from symloss.report.analysis.numbers import borders, span
from symloss.report.document import Block, Curve, Figure, Inline, Panel, Text, listed
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.math import EQUALS, LOSS, Math

_STEPS = 120
_MAX_CURVES, _MAX_TESTED, _MAX_CHOICES = 5, 3, 7
_ROWS = ((0, 1, -1), (2, 1, 0), (-1, 2, 1))
_SHARES = ((0.5, 0.3, 0.2), (0.7, 0.2, 0.1))

Values = Mapping[sp.Symbol, Sequence[float]]


def grid(low: float, high: float) -> list[float]:
    return [low + (high - low) * step / _STEPS for step in range(_STEPS + 1)]


def example(subject: Subject) -> dict[sp.Symbol, Sequence[float]]:
    """An ordinary value for each argument."""
    values: dict[sp.Symbol, Sequence[float]] = {}
    for count, (x, domain) in enumerate(subject.derivation.facts.domains.items()):
        if x in subject.defaults:
            values[x] = [float(subject.defaults[x])]
        elif isinstance(x, Element):
            rows: list[Sequence[float]] = [_ROWS[count % len(_ROWS)], _SHARES[count % len(_SHARES)]]
            rows += [tuple(-share for share in rows[1]), (_ordinary(domain),) * 3]
            values[x] = next(row for row in rows if all(contains(domain, v) for v in row))
        else:
            values[x] = [_ordinary(domain)]
    related = subject.numbers.satisfying({x: np.array([row], float) for x, row in values.items()})
    return {x: row[0].tolist() for x, row in related.items()}


def _ordinary(domain: Domain) -> float:
    low, high = span(domain)
    wishes = (0, 1) if domain == LABEL or domain.low < -1 else (1,) if high <= 1 else (2, 1)
    return next((x for x in wishes if contains(domain, x)), (low + high) / 2)


def along(
    subject: Subject, x: sp.Symbol, points: Sequence[float], held: Values
) -> list[list[float]]:
    """The loss and its gradient as `x`, or the first element of it, runs through `points`."""
    inputs = {symbol: np.array([row], float) for symbol, row in held.items()}
    inputs[x] = np.repeat(inputs[x], len(points), axis=0)
    inputs[x][:, 0] = points
    stable = subject.derivation.stable
    results = subject.numbers([stable.value, stable.gradient[subject.wrt.index(x)]], inputs)
    domain = subject.derivation.facts.domains[x]
    return [
        [
            float(y) if contains(domain, at) else math.nan
            for at, y in zip(points, r[:, 0], strict=True)
        ]
        for r in results
    ]


def first_element(subject: Subject, x: sp.Symbol) -> Math:
    return subject.show(x, Place(index=m.literal("0")))


def stated(subject: Subject, values: Values, varied: sp.Symbol | None = None) -> list[Inline]:
    """The values as a list of equations. A varied vector's first element keeps its name."""
    equations: list[Inline] = []
    for x, row in values.items():
        entries = [m.number(value) for value in row]
        if x == varied and len(row) == 1:
            continue
        if x == varied:
            entries[0] = first_element(subject, x)
        shown = m.fenced(m.COMMA.join(entries)) if len(row) > 1 else entries[0]
        equations.append(subject.whole(x) + EQUALS + shown)
    return listed(equations)


def plot(subject: Subject, of: Text = ()) -> Iterator[Block]:
    facts, held = subject.derivation.facts, example(subject)
    # One curve for each end of the first target that is a label or a share.
    ends = [
        (y, [domain.low, domain.high] if domain != LABEL else [1, 0])
        for y in facts.targets
        if not isinstance(y, Element)
        and (
            (domain := facts.domains[y]) == LABEL
            or (domain.high == 1 and contains(domain, domain.low))
        )
        and math.isfinite(domain.low)
    ]
    settings = [{y: [value]} for y, values in ends[:1] for value in values[::-1]] or [{}]
    if len(branches := _branches(subject, held)) > len(settings):
        settings = branches
    for x in subject.wrt[: 1 if subject.definition.signature.has_rows else 2]:
        # Further out, an exponential would flatten all else.
        is_logarithm = isinstance(subject.notation.links.get(x), Antilog)
        points = grid(*span(facts.domains[x], 4) if is_logarithm else span(facts.domains[x]))
        curves = [(stated(subject, s), along(subject, x, points, held | s)) for s in settings]
        rest = stated(subject, {y: row for y, row in held.items() if y not in settings[0]}, x)
        caption = ["The loss and the gradient", *of, *([" at ", *rest] if rest else []), "."]
        yield _figure(first_element(subject, x), points, curves, caption)


def _branches(subject: Subject, held: Values) -> list[dict[sp.Symbol, list[float]]]:
    """Values of the data that lead into each case of the definition."""
    facts, definition = subject.derivation.facts, subject.definition
    scalars = [y for y in facts.targets if not isinstance(y, Element)]
    tests = [
        test
        for test in sp.ordered(definition.expression.atoms(sp.core.relational.Relational))
        if test.has(*scalars) and not facts.varies(test) and not test.has(Element, K)
    ]
    tested = [y for y in scalars if any(test.has(y) for test in tests)][:_MAX_TESTED]
    near = [value + step for _, value in borders(subject.derivation) for step in (0, 1, -1)]
    choices = [
        [v for v in dict.fromkeys([*held[y], *near, 0, 1, 3]) if contains(facts.domains[y], v)]
        for y in tested
    ]
    relations = [x for x in definition.requires if not facts.varies(x) and not x.has(Element, K)]
    found: dict[tuple[sp.Basic, ...], dict[sp.Symbol, list[float]]] = {}
    for values in itertools.product(*(x[:_MAX_CHOICES] for x in choices)):
        setting = {y: [float(value)] for y, value in zip(tested, values, strict=True)}
        point = {y: sp.Rational(row[0]) for y, row in {**held, **setting}.items()}
        # A comparison raises where its formula has no real value.
        with contextlib.suppress(TypeError):
            if all(x.xreplace(point) is sp.true for x in relations):
                found.setdefault(tuple(test.xreplace(point) for test in tests), setting)
    return sorted(found.values(), key=lambda x: list(x.values()))[:_MAX_CURVES]


def overlay(subjects: Sequence[Subject]) -> Iterator[Block]:
    """Losses of the same kind of scalar prediction, on the same axes."""
    groups: dict[Domain, list[Subject]] = {}
    for subject in subjects:
        if not subject.definition.signature.has_rows:
            groups.setdefault(subject.derivation.facts.domains[subject.wrt[0]], []).append(subject)
    for domain, group in groups.items():
        if len(group) == 1:
            yield from plot(group[0], of=[" of ", group[0].name])
            continue
        points, curves = grid(*span(domain)), []
        for subject in group:
            held, x = example(subject), subject.wrt[0]
            rest = stated(subject, held, x)
            label = [subject.name, *([" at ", *rest] if rest else [])]
            curves.append((label, along(subject, x, points, held)))
        caption = ["Each loss and its gradient, against its first prediction."]
        yield _figure(group[0].show(group[0].wrt[0]), points, curves, caption)


def _figure(
    variable: Math,
    points: list[float],
    curves: Sequence[tuple[Text, list[list[float]]]],
    caption: Text,
) -> Figure:
    flat = m.flat_partial(LOSS, variable)
    panels = [
        Panel(quantity, [Curve(label, values[index]) for label, values in curves])
        for index, quantity in enumerate((LOSS, flat))
    ]
    return Figure(variable, points, panels, caption)
