"""Whether a likelihood's formula is a probability or a density. A definition does not say."""

from collections.abc import Iterator

import sympy as sp

from symloss.derive.facts import Facts
from symloss.derive.kinks import Where
from symloss.language.rows import Element
from symloss.report.analysis.numbers import Numbers

_UNKNOWN = "probability or density"


def measure(probability: sp.Expr, facts: Facts, numbers: Numbers) -> str:
    """The noun for a formula in textbook form, or both nouns where its shape leaves it open."""
    data = [y for y in facts.targets if probability.has(y)]
    continuous = [y for y in data if not facts.domains[y].whole]
    counts = [y for y in data if y not in continuous and not facts.domains[y].two_valued]
    if counts or not continuous or any(x.has(*data) for x in probability.atoms(sp.factorial)):
        return "probability"
    if all(_only_in_exponents(probability, y) for y in continuous):
        # Shares that stand in for labels.
        if all(isinstance(y, Element) for y in continuous):
            return "probability"
        both = sp.Add(*(probability.xreplace({continuous[0]: sp.Integer(n)}) for n in (0, 1)))
        return "probability" if numbers.agree(both, sp.S.One) else _UNKNOWN
    # A case that does not read the observation is the probability of one value, as in censoring.
    has_atom = any(case != 0 and not case.has(*data) for case in _cases(probability))
    if data[1:]:
        return _UNKNOWN
    return "density, or at a point mass the probability," if has_atom else "density"


def _only_in_exponents(node: sp.Basic, y: sp.Symbol) -> bool:
    parts = node.args[:1] if node.is_Pow else node.args
    return node != y and all(_only_in_exponents(x, y) for x in parts if x.has(y))


def _cases(node: sp.Expr) -> Iterator[sp.Expr]:
    if isinstance(node, Where):
        yield from (case for side in node.args[1:] for case in _cases(side))
    elif node is not sp.nan:
        yield node
