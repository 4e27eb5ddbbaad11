"""The gradient and Hessian as a textbook prints them, each compared with the recorded one."""

from __future__ import annotations

import collections
import itertools
from dataclasses import dataclass, replace

import sympy as sp

from symloss.derive.calculus import derivative, tangent
from symloss.derive.derivation import Derivation, direction_symbols, translated
from symloss.derive.kinks import Where
from symloss.derive.rows import Others
from symloss.derive.rules.rows import picked
from symloss.derive.terms import partition, size
from symloss.language.rows import Element, OneHot, Pick, RowFunction, RowSum, is_vector
from symloss.report.analysis.algebra import by_vector, cost, is_zero, simplest
from symloss.report.analysis.forms import Diagonal, Outer
from symloss.report.analysis.numbers import Numbers
from symloss.report.analysis.textbook import Textbook

# In nodes. A longer derivative is left as it was recorded.
MAX_SIZE = 2_500
_MAX_ROUGH = 50
INNER = sp.Symbol("inner quantity", real=True)

# Maps a vector `b` to the coefficient of `b·v`, and None to that of the same element of `v`.
_Linear = dict[sp.Expr | None, sp.Expr]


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


def familiar(derivation: Derivation, textbook: Textbook, numbers: Numbers) -> Familiar:
    stable = derivation.stable
    finder = _Finder(derivation, textbook, numbers)
    if derivation.definition.signature.has_rows and sum(map(size, stable.gradient)) > 40:
        for source in (derivation.lifted, translated(derivation.loss, derivation.facts)):
            if found := finder.through_chain(source):
                return found
    found = finder.rewritten(stable.gradient, stable.hessian_product)
    pairs = zip(found.gradient, stable.gradient, strict=True)
    gradient = tuple(x if numbers.agree(x, recorded) else recorded for x, recorded in pairs)
    holds = found.hessian and finder.matches(finder.products(found), stable.hessian_product)
    rough = (textbook(x) if size(x) <= _MAX_ROUGH else x for x in stable.gradient)
    pairs = zip(rough, gradient, strict=True)
    uncollected = tuple(
        x if size(x) <= _MAX_ROUGH and not x.has(Where) and numbers.agree(x, y) else y
        for x, y in pairs
    )
    return Familiar(gradient, found.hessian if holds else {}, uncollected=uncollected)


class _Finder:
    def __init__(self, derivation: Derivation, textbook: Textbook, numbers: Numbers) -> None:
        self.textbook, self.numbers = textbook, numbers
        self.stable, self.facts = derivation.stable, derivation.facts
        self.wrt = derivation.definition.wrt
        self.directions = direction_symbols(derivation.definition)

    def short(self, expression: sp.Expr) -> sp.Expr:
        return simplest(self.textbook(expression)) if size(expression) <= MAX_SIZE else expression

    def matches(self, found: list[sp.Expr], recorded: tuple[sp.Expr, ...]) -> bool:
        return all(map(self.numbers.agree, found, recorded))

    def rewritten(self, gradient: tuple[sp.Expr, ...], products: tuple[sp.Expr, ...]) -> Familiar:
        hessian = {}
        if max(map(size, products)) <= MAX_SIZE:
            for i, j in itertools.combinations_with_replacement(range(len(self.wrt)), 2):
                others = {v: sp.S.Zero for v in self.directions if v != self.directions[j]}
                parts = _linear(products[i].xreplace(others), self.directions[j])
                hessian[i, j] = self._entry(parts, i, j)
        return Familiar(tuple(map(self.short, gradient)), hessian)

    def _entry(self, parts: _Linear, i: int, j: int) -> sp.Expr:
        if not isinstance(self.wrt[j], Element):
            return self.short(parts.get(None, sp.S.Zero))
        matrix: dict[sp.Expr, sp.Expr] = collections.defaultdict(lambda: sp.S.Zero)
        for right, left in parts.items():
            rights = {None: 1} if right is None else by_vector(self.textbook(right))
            for (a, x), (b, y) in itertools.product(
                by_vector(self.textbook(left)).items(), rights.items()
            ):
                if not isinstance(self.wrt[i], Element):
                    matrix[b] += x * y
                elif b is None:
                    matrix[Outer(a, a) if isinstance(a, OneHot) else Diagonal(a)] += x
                else:
                    matrix[Outer(a, b)] += x * y
        groups: dict[sp.Expr, sp.Expr] = collections.defaultdict(lambda: sp.S.Zero)
        for shape, scale in sorted(matrix.items(), key=lambda x: sp.default_sort_key(x[0])):
            twins = ((x, sign) for x in groups for sign in (1, -1) if is_zero(sign * x - scale))
            shared, sign = next(twins, (simplest(scale), 1))
            groups[shared] += sign * shape
        return sp.Add(*(scale * shapes for scale, shapes in groups.items()))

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

    def through_chain(self, loss: sp.Expr) -> Familiar | None:
        """By the chain rule, if the loss reads its vectors through one scalar alone."""
        nodes = (x for x in sp.preorder_traversal(loss) if isinstance(x, sp.Expr) and x != loss)
        candidates = (x for x in nodes if x.has(RowFunction) and not is_vector(x))
        for inner in itertools.islice(candidates, 60):
            outer = loss.xreplace({inner: INNER})
            is_cases = isinstance(inner, Where) and not self.facts.varies(inner.args[2])
            condition, smooth = inner.args[:2] if is_cases else (sp.true, inner)
            if self.facts.varies(outer) or smooth.has(Where) or not cost(outer) > 3.5:
                continue
            slope = derivative(outer, INNER)
            gradient = tuple(derivative(smooth, x) for x in self.wrt)
            along = dict(zip(self.wrt, self.directions, strict=True))
            found = self.rewritten(gradient, tuple(tangent(x, along) for x in gradient))
            parts = (inner, outer, slope, derivative(slope, INNER))
            chain = Chain(*(self.short(x) for x in parts), condition=self.textbook(condition))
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


def _linear(node: sp.Expr, v: sp.Symbol) -> _Linear:
    """The coefficients of an expression that is linear in `v`."""
    if not node.has(v):
        return {}
    if node == v:
        return {None: sp.S.One}
    if node.is_Add:
        return _merged(*(_linear(x, v) for x in node.args))
    if node.is_Mul:
        moving, scale = partition(node, lambda x: x.has(v))
        return {key: scale * x for key, x in _linear(moving, v).items()}
    if isinstance(node, Where):
        a, b = (_linear(x, v) for x in node.args[1:])
        return {key: Where(node.args[0], a.get(key, 0), b.get(key, 0)) for key in a | b}
    if isinstance(node, Others):
        return _linear(RowSum(node.args[0]) - node.args[0], v)
    parts = _linear(node.args[0], v)
    own = parts.pop(None, sp.S.Zero) if isinstance(v, Element) else sp.S.Zero
    reduced = {key: node.func(x, *node.args[1:]) for key, x in parts.items()}
    if own == 0:
        return reduced
    if isinstance(node, Pick):
        return _merged(reduced, {OneHot(node.args[1]): picked(own, node.args[1])})
    return _merged(reduced, {own: sp.S.One})


def _merged(*sums: _Linear) -> _Linear:
    total: _Linear = {}
    for key, coefficient in itertools.chain.from_iterable(x.items() for x in sums):
        total[key] = total.get(key, sp.S.Zero) + coefficient
    return total
