"""The matrix X, dense or sparse, read in blocks of rows that stay in the cache."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

from symloss.calls.conversion import as_array
from symloss.errors import InputError
from symloss.integrations.scores.frames import refuse_categories
from symloss.integrations.scores.loss import require_finite, spread_rows
from symloss.system.cores import core_count

_BLOCK_ELEMENTS = 1 << 18
_MIN_BLOCK_ROWS = 1024
_SPARSE_BLOCK_ROWS = 1 << 16
# The blocks are added up in this many runs, whatever the number of threads, for the same bits.
_RUNS = 16
# A column whose mean is this many standard deviations would cost the Hessian too many digits.
_OFF_CENTRE = 30

# BLAS's own threads would fight ours. Its setting is global, so one pass at a time changes it.
_thread_pools = functools.cache(ThreadpoolController)
_THREADED_PASS = threading.Lock()


def as_matrix(X: Any, name: str = "X") -> Any:
    """A two-dimensional NumPy array, or a CSR array of float64."""
    if hasattr(X, "columns") and not len(X.columns):
        return np.empty((len(X), 0))
    refuse_categories(X)
    if hasattr(X, "sparse") and hasattr(X, "columns"):
        X = X.sparse.to_coo() if all(x.fill_value == 0 for x in X.dtypes) else X.sparse.to_dense()
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        X = sparse.csr_array((as_array(name, X.data), X.indices, X.indptr), X.shape, np.float64)
    else:
        X = as_array(name, X)
    if X.ndim != 2:
        raise InputError(f"`{name}` has shape {X.shape}, but must have shape (n, p)")
    return X


class Design:
    """X less `centre`, which is 0 except in columns that lie far from 0.

    With `is_whole`, for samples that are not independent, it is one block.
    """

    def __init__(self, matrix: Any, centre: np.ndarray, is_whole: bool = False) -> None:
        self.is_whole = is_whole
        self.matrix, self.centre = matrix, centre
        self.length, self.width = matrix.shape
        self._is_centred = bool(centre.any())
        step = max(_MIN_BLOCK_ROWS, _BLOCK_ELEMENTS // max(self.width, 1))
        step = _SPARSE_BLOCK_ROWS if sparse.issparse(matrix) else step
        slices = (slice(start, start + step) for start in range(0, self.length, step))
        self._blocks = [(slice(None), matrix)] if is_whole else [(x, matrix[x]) for x in slices]

    @classmethod
    def of(cls, matrix: Any, *, may_centre: bool) -> Design:
        if sparse.issparse(matrix) or not may_centre or not len(matrix):
            return cls(matrix, np.zeros(matrix.shape[1]))
        few = matrix[spread_rows(len(matrix), 256)].astype(np.float64)
        with np.errstate(all="ignore"):
            middle = np.median(few, axis=0)
            return cls(matrix, np.where(abs(middle) > _OFF_CENTRE * few.std(axis=0), middle, 0))

    def __getitem__(self, rows: np.ndarray) -> Design:
        return Design(self.matrix[rows], self.centre, self.is_whole)

    def total(self, terms: Callable[[slice, Any], Sequence[Any]]) -> list[Any]:
        """The sums over all blocks of `terms(rows, block)`, which runs on several threads."""

        def run(numbers: np.ndarray) -> list[Any]:
            # Trial points may overflow; the optimisers step back from them.
            with np.errstate(all="ignore"):
                return _sums(terms(*self._block(number)) for number in numbers)

        runs = np.array_split(np.arange(len(self._blocks)), min(_RUNS, len(self._blocks)))
        if len(runs) < 4:
            return _sums(map(run, runs))
        with (
            _THREADED_PASS,
            _thread_pools().limit(limits=1, user_api="blas"),
            ThreadPoolExecutor(core_count()) as pool,
        ):
            return _sums(pool.map(run, runs))

    def _block(self, number: int) -> tuple[slice, Any]:
        rows, block = self._blocks[number]
        if self._is_centred:
            return rows, block - self.centre
        return rows, block.astype(np.float64, copy=False)


def require_finite_matrix(name: str, matrix: Any) -> None:
    if not sparse.issparse(matrix):
        require_finite(name, matrix)
    elif not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        at = np.argmin(np.isfinite(entries.data))
        place = f"{name}[{entries.row[at]}, {entries.col[at]}]"
        raise InputError(f"`{name}` takes finite numbers, but {place} is {entries.data[at]}")


def _sums(rows: Any) -> list[Any]:
    totals = list(next(rows))
    for terms in rows:
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
    return totals


def weighted_gram(left: Any, weight: np.ndarray, right: Any = None) -> np.ndarray:
    """Aᵀ diag(weight) B, for the two blocks with a last column of ones. B is A by default."""
    right = left if right is None else right
    gram = np.empty((left.shape[1] + 1, right.shape[1] + 1))
    if not (left.shape[1] and right.shape[1]):
        pass
    elif sparse.issparse(left):
        gram[:-1, :-1] = (left.T @ right.multiply(weight[:, None])).toarray()
    elif right is left and weight.min() >= 0:
        # BLAS computes a matrix times its own transpose in half the time.
        scaled = left * np.sqrt(weight)[:, None]
        gram[:-1, :-1] = scaled.T @ scaled
    else:
        gram[:-1, :-1] = left.T @ (right * weight[:, None])
    gram[:-1, -1] = weight @ left
    gram[-1, :-1] = gram[:-1, -1] if right is left else weight @ right
    gram[-1, -1] = weight.sum()
    return gram
