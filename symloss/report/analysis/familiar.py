"""The gradient and Hessian as a textbook prints them, each compared with the recorded one."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy as sp

from symloss.derive.calculus import derivative, tangent
from symloss.derive.derivation import Derivation, direction_symbols, translated
from symloss.derive.intermediates import Intermediate
from symloss.derive.kinks import Where
from symloss.derive.primitives import softplus
from symloss.derive.terms import size
from symloss.language.pairs import OverJ
from symloss.language.rows import Element, RowFunction, RowSum, is_vector
from symloss.report.analysis.forms import Diagonal, Outer, computable
from symloss.report.analysis.matrices import Linear, linear, matrix
from symloss.report.analysis.numbers import Numbers
from symloss.report.analysis.shortening import cost, simplest
from symloss.report.analysis.textbook import Textbook

# In nodes. A longer derivative is left as it was recorded.
MAX_SIZE = 2_500
_MAX_UNCOLLECTED = 50
_MAX_RETRIED = 200
_SHORT_ENOUGH = 80
INNER = sp.Symbol("inner quantity", real=True)

Parts = Sequence[sp.Expr]


@dataclass(frozen=True)
class Chain:
    """A loss that is a function of one quantity. `outer` and its derivatives are in `INNER`."""

    inner: sp.Expr
    outer: sp.Expr
    slope: sp.Expr
    curvature: sp.Expr
    # Where this fails, the inner quantity is a constant.
    condition: sp.Basic = sp.true


@dataclass(frozen=True)
class Familiar:
    """With a `chain`, the derivatives are those of its inner quantity."""

    gradient: tuple[sp.Expr, ...]
    # The upper triangle, or nothing if it is too long. Entries of two vectors are matrices.
    hessian: dict[tuple[int, int], sp.Expr]
    chain: Chain | None = None
    # The gradient before its terms were collected.
    uncollected: tuple[sp.Expr, ...] = ()


def familiar(
    derivation: Derivation, textbook: Textbook, numbers: Numbers, *, with_hessian: bool = True
) -> Familiar:
    stable = derivation.stable
    finder = _Finder(derivation, textbook, numbers, with_hessian)

    def as_printed(expression: sp.Expr) -> sp.Expr:
        return translated(computable(textbook(expression)), derivation.facts)

    if derivation.loss.has(OverJ):
        # The stabiliser takes sums apart and shifts their terms. `entries` has the Hessian.
        finder.with_hessian = False
        value = as_printed(derivation.loss).replace(_is_softplus, _softplus)
        return finder.checked(*finder.derivatives(value))
    if derivation.definition.signature.has_rows and sum(map(size, stable.gradient)) > 40:
        own = [as_printed(x) for _, x in derivation.definition.variables]
        sources = [(derivation.lifted, None), (translated(derivation.loss, derivation.facts), None)]
        for source, among in [(as_printed(derivation.loss), own), *sources] if own else sources:
            if found := finder.through_chain(source, among):
                return found

    def ink(found: Familiar) -> float:
        hessian = sum(map(cost, found.hessian.values())) if found.hessian else 2 * MAX_SIZE
        gradient = 3 * sum(map(cost, found.gradient))
        return gradient + (hessian if with_hessian else gradient)

    forms = [finder.checked(stable.gradient, stable.hessian_product)]
    can_retry = (
        not derivation.definition.signature.has_rows and size(derivation.loss) <= _MAX_RETRIED
    )
    if can_retry and ink(forms[0]) > _SHORT_ENOUGH:
        # Not all of the stabiliser's work can be undone, so the loss as printed may do better.
        forms.append(finder.checked(*finder.derivatives(as_printed(derivation.loss))))
    return min(forms, key=ink)


def _is_softplus(node: sp.Basic) -> bool:
    return isinstance(node, sp.log) and isinstance(node.args[0] - 1, sp.exp)


def _softplus(node: sp.log) -> sp.Expr:
    """By its name, so that its slope is a sigmoid."""
    return softplus((node.args[0] - 1).args[0])


class _Finder:
    def __init__(
        self, derivation: Derivation, textbook: Textbook, numbers: Numbers, with_hessian: bool
    ) -> None:
        self.textbook, self.numbers, self.with_hessian = textbook, numbers, with_hessian
        self.stable, self.facts = derivation.stable, derivation.facts
        self.wrt = derivation.definition.wrt
        self.directions = direction_symbols(derivation.definition)

    def derivatives(self, value: sp.Expr) -> tuple[Parts, Parts]:
        """The gradient and the Hessian-vector product."""
        gradient = tuple(derivative(value, x) for x in self.wrt)
        along = dict(zip(self.wrt, self.directions, strict=True))
        return gradient, tuple(tangent(x, along) for x in gradient if self.with_hessian)

    def checked(self, gradient: Parts, products: Parts) -> Familiar:
        """Rewritten, as far as the results agree with the recorded derivatives."""
        found, recorded = self.rewritten(gradient, products), self.stable
        if not self.matches(found.gradient, recorded.gradient):
            return Familiar(recorded.gradient, {})
        if not (found.hessian and self.matches(self.products(found), recorded.hessian_product)):
            found = replace(found, hessian={})
        if sum(map(size, gradient)) > _MAX_UNCOLLECTED:
            return found
        rough = tuple(map(self.textbook, gradient))
        return (
            replace(found, uncollected=rough) if self.matches(rough, recorded.gradient) else found
        )

    def short(self, expression: sp.Expr) -> sp.Expr:
        return simplest(self.textbook(expression)) if size(expression) <= MAX_SIZE else expression

    def matches(self, found: Parts, recorded: Parts) -> bool:
        return self.numbers.all_agree([*zip(found, recorded, strict=True)])

    def rewritten(self, gradient: Parts, products: Parts) -> Familiar:
        hessian = {}
        # The generator's own intermediates mean nothing to a reader.
        if self.with_hessian and all(
            size(x) <= MAX_SIZE and not x.has(Intermediate) for x in products
        ):
            for i, j in itertools.combinations_with_replacement(range(len(self.wrt)), 2):
                others = {v: sp.S.Zero for v in self.directions if v != self.directions[j]}
                parts = linear(products[i].xreplace(others), self.directions[j])
                hessian[i, j] = self._entry(parts, i, j)
        return Familiar(tuple(map(self.short, gradient)), hessian)

    def _entry(self, parts: Linear, i: int, j: int) -> sp.Expr:
        if not isinstance(self.wrt[j], Element):
            return self.short(parts.get(None, sp.S.Zero))
        if not isinstance(self.wrt[i], Element):
            return self.short(sp.Add(*(left * right for right, left in parts.items())))
        return matrix(
            {x if x is None else self.textbook(x): self.textbook(y) for x, y in parts.items()}
        )

    def products(self, found: Familiar) -> list[sp.Expr]:
        """The Hessian-vector product that the entries amount to."""
        products = [sp.S.Zero] * len(self.wrt)
        for (i, j), entry in found.hessian.items():
            products[i] += self._times(entry, i, j)
            if i != j:
                products[j] += self._times(entry.replace(Outer, lambda a, b: Outer(b, a)), j, i)
        return products

    def _times(self, entry: sp.Expr, i: int, j: int) -> sp.Expr:
        v = self.directions[j]
        if not isinstance(v, Element):
            return entry * v
        if not isinstance(self.wrt[i], Element):
            return RowSum(entry * v)
        return entry.replace(Diagonal, lambda a: a * v).replace(
            Outer, lambda a, b: a * RowSum(b * v)
        )

    def through_chain(self, loss: sp.Expr, among: Parts | None) -> Familiar | None:
        """By the chain rule, if the loss reads its vectors through one scalar alone."""
        nodes = (x for x in sp.preorder_traversal(loss) if isinstance(x, sp.Expr) and x != loss)
        nodes = (x for x in nodes if among is None or x in among)
        candidates = (x for x in nodes if x.has(RowFunction) and not is_vector(x))
        for inner in itertools.islice(candidates, 60):
            outer = loss.xreplace({inner: INNER})
            is_cases = isinstance(inner, Where) and not self.facts.varies(inner.args[2])
            condition, smooth = inner.args[:2] if is_cases else (sp.true, inner)
            if self.facts.varies(outer) or smooth.has(Where) or not cost(outer) > 3.5:
                continue
            if not (slope := derivative(outer, INNER)).has(INNER, Where):
                continue
            found = self.rewritten(*self.derivatives(smooth))
            parts = (inner, outer, slope, derivative(slope, INNER), condition)
            chain = Chain(*map(self.short, parts))
            if found.hessian and self._chain_holds(found, chain):
                return replace(found, chain=chain)
        return None

    def _chain_holds(self, found: Familiar, chain: Chain) -> bool:
        slope, curvature = (
            x.xreplace({INNER: chain.inner}) for x in (chain.slope, chain.curvature)
        )
        pairs = zip(found.gradient, self.directions, strict=True)
        along = sp.Add(*(RowSum(g * v) if isinstance(v, Element) else g * v for g, v in pairs))
        gradient = [Where(chain.condition, slope * g, 0) for g in found.gradient]
        products = [
            Where(chain.condition, curvature * along * g + slope * product, 0)
            for g, product in zip(found.gradient, self.products(found), strict=True)
        ]
        recorded = self.stable
        return self.matches(gradient + products, recorded.gradient + recorded.hessian_product)
