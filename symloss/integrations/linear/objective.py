"""The summed loss of a linear predictor, with its derivatives in the coefficients."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, helmert

from symloss.errors import InputError
from symloss.integrations._optional import as_kernel
from symloss.integrations.linear import coupled
from symloss.integrations.linear.bounded import BoundedLoss, linked
from symloss.integrations.linear.design import Design, weighted_gram
from symloss.integrations.linear.predictor import (
    Columns,
    Predictor,
    argument_name,
    given_designs,
    join_designs,
    linear_parameters,
    refuse_bounded_offset,
    require_finite_designs,
)
from symloss.integrations.linear.problem import Point, Term
from symloss.integrations.linear.starts import constant_starts
from symloss.integrations.scores.frames import require_same_rows
from symloss.integrations.scores.grouped import GroupedSamples, with_samples
from symloss.integrations.scores.loss import Samples, ScoreLoss

_NO_COLUMNS = Columns(slice(0, 0), [])


class LinearObjective:
    """The function that `fit_linear` minimises, for `scipy.optimize.minimize`.

        minimize(objective, objective.x0, jac=True, hess=objective.hess, method="trust-exact")

    Calling it gives the value and the gradient at a flat vector `x`, and `unpack(x)` gives the
    coefficients and the intercept. The arguments are those of `fit_linear`.
    """

    def __init__(
        self,
        kernel: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        linear: str | Sequence[str] | None = None,
        groups: Any = None,
        **loss_parameters: Any,
    ) -> None:
        if not 0 <= l2 < math.inf:
            raise InputError(f"`l2` takes a finite number that is 0 or more, but it is {l2}")
        signature = as_kernel(kernel).signature
        linear = linear_parameters(signature, X, linear)
        matrix, self.layout = join_designs(X, linear)
        keys = {name: name if isinstance(X, Mapping) else None for name in linear}
        constants = [
            name
            for name in signature.wrt
            if name not in keys or (fit_intercept and not self.layout[keys[name]].width)
        ]
        if groups is not None and any(x.name == "groups" for x in signature.parameters):
            loss_parameters["groups"], groups = groups, None
        loss = BoundedLoss(kernel, loss_parameters, constants)
        loss, self.samples = with_samples(loss, y, sample_weight, groups)
        self.loss: ScoreLoss = loss
        self.name, self.links, self.l2 = loss.name, loss.links, float(l2)
        length = len(self.samples)
        matrix = np.empty((length, 0)) if matrix is None else matrix
        if matrix.shape[0] != length:
            raise InputError(f"`X` has {matrix.shape[0]} rows, but `y` has {length}")
        self.count = loss.count_scores(self.samples)
        if loss.is_grouped:
            # The kernel sees all samples below, in the test for an idle shift.
            loss.require_finite_observations(self.samples)
        else:
            loss.require_valid(self.samples, self.count)
        self.offset = None if offset is None else loss.offset_table(offset, length, self.count)
        if self.offset is not None:
            refuse_bounded_offset(self.offset, self.links, signature.wrt)
        ys = {f"y[{i}]": x for i, x in enumerate(y)} if isinstance(y, tuple) else {"y": y}
        self.arguments = {**given_designs(X), **ys}
        self.arguments |= {"sample_weight": sample_weight, "offset": offset, "groups": groups}
        require_same_rows(self.arguments)

        # For each score, its parameter and its columns. Those of a row of classes share both.
        self._owners = loss.owners(self.count)
        self._columns = [self.layout[keys[x]] if x in keys else _NO_COLUMNS for x in self._owners]
        self.is_linear = np.array([name in keys for name in self._owners])
        self.may_confound = len(signature.wrt) > 1
        # A change of the intercepts that leaves the loss as it is. The first score's stays at 0.
        self._shift = _idle_shift(loss, self.samples, self.is_linear)
        self._matrix, self._order = matrix, None
        if isinstance(self.samples, GroupedSamples):
            self._sort(self.samples)
        else:
            self.design = Design.of(matrix, may_centre=fit_intercept)
        self._used = np.zeros((self.count, self.design.width + 1), bool)
        for score, columns in enumerate(self._columns):
            self._used[score, columns.span] = True
        self._used[:, -1] = ~self.is_linear | bool(fit_intercept)
        if self._shift is not None:
            self._used[np.argmax(self._shift), -1] = False

        # Scores are `mix.T @ table @ (row of X, 1)`, and `x` holds the table's free entries.
        # Where only differences of scores count, the rows of `mix` span those that sum to 0.
        invariant = loss.has_classes and loss.is_shift_invariant(self.samples, self.count)
        self.mix = helmert(self.count) if invariant else np.eye(self.count)
        self.free = self._used[: len(self.mix)]
        self.size = int(self.free.sum())
        if not self.size:
            raise InputError("there is nothing to fit: `X` has no column and there is no intercept")
        self.penalty = np.where(np.nonzero(self.free)[1] < self.design.width, self.l2, 0.0)
        self.terms = [term for score in range(self.count) for term in self._terms(score)]

    def _sort(self, samples: GroupedSamples) -> None:
        """Put the rows in the order that the kernel works in, once for all its calls."""
        if any(
            linear and not x.vector
            for linear, x in zip(self.is_linear, self.loss.predicted, strict=True)
        ):
            raise InputError("with `groups`, only the row of scores can be linear in `X`")
        self._order = samples.arguments(self.loss)["groups"].arranged(np.arange(len(samples)))
        self.samples = samples = samples[self._order]
        self.offset = None if self.offset is None else self.offset[self._order]
        matrix = coupled.within_groups(self._matrix, self._order, samples, self._shift is not None)
        self.design = Design(matrix, np.zeros(matrix.shape[1]), is_whole=True)
        self.may_confound &= len(samples.groups) > self.design.width + self.count

    def independent_units(self, clusters: np.ndarray | None) -> np.ndarray | None:
        """For a sandwich, each row's cluster. `clusters` is in the caller's order."""
        if not isinstance(self.samples, GroupedSamples):
            return clusters
        own = None if clusters is None else clusters[self._order]
        return coupled.clusters_of_groups(self.samples, own, self.size)

    def _terms(self, score: int) -> Iterator[Term]:
        name, columns = self._owners[score], self._columns[score]
        argument = argument_name(None if None in self.layout else name)
        vector = self.loss.learned_vector
        if self.loss.has_classes or (vector and vector.name == name):
            name = f"{name}[{score - self._owners.index(name)}]"
        prefix = f"{name}:" if self.count > 1 else ""
        link = self.links.get(score, self.links.get(score - self.count))
        if self._used[score, -1]:
            names = (f"{prefix}intercept", name) if columns.width else (name, f"{prefix}intercept")
            yield Term(names[0], "the intercept", link, names[1])
        for label in columns.labels:
            yield Term(f"{prefix}{label}", f"{argument}[{label!r}]")
        for i in range(0 if columns.labels else columns.width):
            yield Term(f"{prefix}x{i}", f"{argument}[:, {i}]")

    @property
    def x0(self) -> np.ndarray:
        """About the best intercepts, with all coefficients 0."""
        return self.starts()[0]

    def starts(self, given: np.ndarray | None = None) -> list[np.ndarray]:
        # Terms have each score's intercept first, and tables have it last.
        table = np.zeros(self._used.shape)
        table[np.roll(self._used, 1, axis=1)] = np.nan if given is None else given
        table, offset = np.roll(table, -1, axis=1), self.offset
        table[:, :-1] = np.nan_to_num(table[:, :-1])
        constants = np.where(np.isnan(table[:, -1]), self.loss.given_row(self.count), table[:, -1])
        held = self._unshifted(constants + table[:, :-1] @ self.design.centre)
        table[:, -1] = 0
        if table.any():
            changes = self.score_changes((self.mix @ table)[self.free])
            if not np.isfinite(changes).all():
                self.require_finite()
            offset = changes if offset is None else changes + offset
        found = constant_starts(self.loss, self.samples, offset, held)
        return [(self.mix @ np.c_[table[:, :-1], x])[self.free] for x in found]

    def _unshifted(self, intercepts: np.ndarray) -> np.ndarray:
        if self._shift is None:
            return intercepts
        return intercepts - self._shift * intercepts[np.argmax(self._shift)]

    def reported(self, x: np.ndarray) -> np.ndarray:
        return np.roll(self.uncentred(x), 1, axis=1)[np.roll(self._used, 1, axis=1)]

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        point = self.at(x)
        return point.value, point.gradient

    def hess(self, x: np.ndarray) -> np.ndarray:
        return self.at(x, hessian=True).hessian

    def hessp(self, x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        weights, direction = self.weights(x), self.weights(vector)

        def terms(rows: slice, block: Any) -> list[np.ndarray]:
            scores, change = self._scores(weights, rows, block), _product(block, direction)
            product = self.loss.hessian_product(scores, self.samples[rows], change, **self._threads)
            return [_transposed_product(block, product)]

        return (self.mix @ self.design.total(terms)[0])[self.free] + self.penalty * vector

    def unpack(self, x: np.ndarray) -> tuple[Any, Any]:
        """`coef` and `intercept`, shaped as in the result of `fit_linear`."""
        weights = self.uncentred(x)
        weights[:, -1] = linked(self.links, weights[:, -1])
        return self.split(np.roll(weights, 1, axis=1)[np.roll(self._used, 1, axis=1)])

    def split(self, values: np.ndarray) -> tuple[Any, Any]:
        """A number for each term, in the shapes of `coef` and `intercept`."""
        table = np.zeros(self._used.shape)
        table[np.roll(self._used, 1, axis=1)] = values
        coefs = {}
        for key, columns in self.layout.items():
            scores = self.is_linear if key is None else [x == key for x in self._owners]
            rows = table[scores, 1:][:, columns.span]
            coefs[key] = rows[0] if len(rows) == 1 else rows
        return coefs.get(None, coefs), table[:, 0] if self.count > 1 else table[0, 0].item()

    def predictor(self, x: np.ndarray) -> Predictor:
        names, has_classes = self.loss.signature.wrt, self.loss.has_classes
        return Predictor(self.uncentred(x), self.layout, names, has_classes, self.links)

    def weights(self, x: np.ndarray) -> np.ndarray:
        """For each score, its coefficients and then its intercept, in the centred design."""
        table = np.zeros(self.free.shape)
        table[self.free] = x
        return self.mix.T @ table

    def uncentred(self, x: np.ndarray) -> np.ndarray:
        weights = self.weights(x)
        weights[:, -1] = self._unshifted(weights[:, -1] - weights[:, :-1] @ self.design.centre)
        return weights

    def score_changes(self, step: np.ndarray) -> np.ndarray:
        weights, changes = self.weights(step), np.empty((self.design.length, self.count))

        def write(rows: slice, block: Any) -> list[Any]:
            changes[rows] = _product(block, weights)
            return []

        self.design.total(write)
        return changes

    def at(self, x: np.ndarray, *, hessian: bool = False) -> Point:
        """Each block of X is read once, for the scores, the gradient and the Hessian."""
        weights, scores = self.weights(x), np.empty((self.design.length, self.count))
        kept = None

        def terms(rows: slice, block: Any) -> list[Any]:
            nonlocal kept
            scores[rows] = self._scores(weights, rows, block)
            arguments = scores[rows], self.samples[rows]
            value, slopes = self.loss.value_and_gradient(*arguments, **self._threads)
            kept = slopes if self.design.is_whole else None
            sums = [value, _transposed_product(block, slopes)]
            return [*sums, self._block_hessian(block, *arguments)] if hessian else sums

        value, slopes, *blocks = self.design.total(terms)
        with np.errstate(all="ignore"):
            value += self.penalty @ x**2 / 2
            gradient = (self.mix @ slopes)[self.free] + self.penalty * x
        matrix = blocks[0] + np.diag(self.penalty) if hessian else None
        return Point(np.array(x), float(value), gradient, matrix, scores, slopes=kept)

    def gradient_changes(self, point: Point, steps: np.ndarray) -> np.ndarray:
        """What each row of `steps` adds to the gradient, where the loss couples the samples."""
        tables = [self.weights(step) for step in steps]
        sums = coupled.slope_changes(self.loss, self.samples, point, self.design.matrix, tables)
        return sums[:, self.free] + self.penalty * steps

    @property
    def _threads(self) -> dict[str, Any]:
        """Blocks run side by side already."""
        return {} if self.design.is_whole else {"n_threads": 1}

    def _scores(self, weights: np.ndarray, rows: slice, block: Any) -> np.ndarray:
        scores = _product(block, weights)
        return scores if self.offset is None else scores + self.offset[rows]

    def _block_hessian(self, block: Any, scores: np.ndarray, samples: Any) -> np.ndarray:
        if self.loss.is_grouped:
            return coupled.hessian(self.loss, samples, scores, block, self.free)

        def second_derivatives(a: int) -> np.ndarray:
            products = self.loss.hessian_product(scores, samples, self.mix[a], n_threads=1)
            return self.mix[: a + 1] @ products.T

        return self._quadratic_form(block, second_derivatives)

    def _quadratic_form(self, block: Any, entries: Callable[[int], np.ndarray]) -> np.ndarray:
        """Σ Jᵀ M J, where J takes `x` to a sample's scores. `entries(a)[b]` has each M[a, b]."""
        ends = np.cumsum(self.free.sum(axis=1))
        places = list(map(slice, [0, *ends], ends))
        parts, matrix = self._parts(block), np.empty((self.size, self.size))
        for a, rows in enumerate(places):
            for b, weight in enumerate(entries(a)):
                gram = weighted_gram(parts[a], weight, parts[b])
                # A score without an intercept has no use for the column of ones.
                part = gram[: self.free[a].sum(), : self.free[b].sum()]
                matrix[rows, places[b]], matrix[places[b], rows] = part, part.T
        return matrix

    def _parts(self, block: Any) -> list[Any]:
        """For each row of `free`, its own columns of the block."""
        spans = [columns.span for columns in self._columns[: len(self.mix)]]
        parts = {x: block if x == slice(0, block.shape[1]) else block[:, x] for x in set(spans)}
        return [parts[span] for span in spans]

    def gram(self) -> np.ndarray:
        weight = self.samples.weight
        weight = np.ones(self.design.length) if weight is None else weight.astype(np.float64)
        (gram,) = self.design.total(lambda rows, block: [weighted_gram(block, weight[rows])])
        return block_diag(*(gram[np.ix_(row, row)] for row in self.free))

    def gradient_products(self, x: np.ndarray, clusters: np.ndarray | None = None) -> np.ndarray:
        weights = self.weights(x)

        def slopes(rows: slice, block: Any) -> np.ndarray:
            scores = self._scores(weights, rows, block)
            return self.mix @ self.loss.gradient(scores, self.samples[rows], n_threads=1).T

        def products(rows: slice, block: Any) -> list[np.ndarray]:
            own = slopes(rows, block)
            return [self._quadratic_form(block, lambda a: own[a] * own[: a + 1])]

        if clusters is None and isinstance(self.samples, GroupedSamples):
            clusters = self.samples.groups.codes
        if clusters is None:
            return self.design.total(products)[0]

        def sums(rows: slice, block: Any) -> list[Any]:
            # Sparse, since a block holds few of a great many clusters.
            places, shape = (clusters[rows], np.arange(block.shape[0])), (count, block.shape[0])
            parts = []
            for slope, part, free in zip(
                slopes(rows, block), self._parts(block), self.free, strict=True
            ):
                members = sparse.csr_array((slope, places), shape)
                ones = np.ones((shape[1], int(free[-1])))
                parts += [members @ sparse.csr_array(x) for x in (part, ones)]
            return [sparse.hstack(parts, "csr")]

        count = clusters.max() + 1
        (gradients,) = self.design.total(sums)
        return (gradients.T @ gradients).toarray()

    def score_units(self, point: Point) -> np.ndarray:
        # A part of a group may lack the element that its label points at.
        rows = slice(None) if self.loss.is_grouped else self.samples.some_rows(4096)
        few = self.samples[rows].unweighted()
        derivatives = self.loss.gradient_and_diagonal(point.scores[rows], few)
        # A sample of weight 0 may lie outside the support.
        slope, curvature = (np.nansum(abs(x), axis=0) for x in derivatives)
        return slope / np.where(curvature > 0, curvature, np.inf)

    def flat_scores(self, point: Point) -> np.ndarray:
        diagonal = self.loss.gradient_and_diagonal(point.scores, self.samples)[1]
        return np.flatnonzero(~diagonal.any(axis=0))

    def require_finite(self) -> None:
        require_finite_designs(self._matrix, self.layout)

    def on_rows(self, rows: np.ndarray) -> LinearObjective:
        """The objective of these rows alone, with their share of the penalty."""
        part = copy.copy(self)
        part.design, part.samples = self.design[rows], self.samples[rows]
        part.offset = None if self.offset is None else self.offset[rows]
        part.penalty = self.penalty * len(rows) / self.design.length
        return part


def _idle_shift(loss: ScoreLoss, samples: Samples, is_linear: np.ndarray) -> np.ndarray | None:
    """Of a row over groups, or of the first score and a learned vector, such as its cut points."""
    count = len(is_linear)
    if loss.is_grouped:
        is_row = np.array([x.vector for x in loss.predicted], float)
        return is_row if loss.is_shift_invariant(samples, count) else None
    if loss.learned_vector is None or not is_linear[0]:
        return None
    few, noise = samples[samples.some_rows(256)], np.random.default_rng(0).normal(size=256)
    shift = 1.0 * np.equal(loss.owners(count), loss.learned_vector.name)
    shift[0] = 1
    for row in loss.plain_rows(count):
        slopes = loss.gradient(row + np.outer(noise[: len(few)], np.eye(count)[0]), few)
        if np.isfinite(slopes).all():
            return shift if np.all(abs(slopes @ shift) <= 1e-11 * abs(slopes) @ shift) else None
    return None


def _product(block: Any, weights: np.ndarray) -> np.ndarray:
    scores = block @ weights[:, :-1].T
    scores += weights[:, -1]
    return scores


def _transposed_product(block: Any, columns: np.ndarray) -> np.ndarray:
    result = np.empty((columns.shape[1], block.shape[1] + 1))
    result[:, :-1], result[:, -1] = columns.T @ block, columns.sum(axis=0)
    return result
