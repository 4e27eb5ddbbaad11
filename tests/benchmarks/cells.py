"""What is measured: a covering design of cells, and each cell's data, all drawn from a seed."""

import functools
import itertools
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from formulas import FORMULAS, HAS_DIAGONAL

import symloss_kernels
from symloss.ir import signature as domains

USER_DEFINED = ("cloglog", "softplus_poisson", "welsch", "brier")
LOGITS = ("bce_with_logits", "focal", "mse_of_sigmoid")
LOGITS += ("cross_entropy", "soft_cross_entropy", "softmax_focal", "brier")
OTHER_METHODS = ("value", "grad", "grad_hess", "hvp")
POWERS = range(2, 8)
COLUMNS = ((2, 2), (3, 4), (5, 16), (17, 64), (65, 512), (513, 8192), (8193, 131072))
VARIANTS = ("plain", "weights", "integer", "bool", "fortran", "saturated", "parameters")
# Cells that every run has: the usual shapes, and the extremes of size and of K.
LANDMARKS = (
    ("bce_with_logits", "float32", (10**6,)),
    ("bce_with_logits", "float64", (10**6,)),
    ("bce_with_logits", "float32", (10**8,)),
    ("cross_entropy", "float32", (4096, 1000)),
    ("cross_entropy", "float32", (100_000, 10)),
    ("cross_entropy", "float32", (64, 131_072)),
)
# Defaults get machine code of their own, so the variant "parameters" takes these instead.
PARAMETERS = {
    "beta": 0.5,
    "c": 1.5,
    "delta": 1.5,
    "df": 7.0,
    "gamma": 1.5,
    "label_smoothing": 0.125,
    "level": 0.875,
    "margin": 0.25,
    "pos_weight": 3.0,
    "power": 1.25,
    "smooth": 0.5,
    "temperature": 4.0,
}


@dataclass(frozen=True)
class Cell:
    loss: str
    method: str
    dtype: str
    # With K last, for a loss of rows.
    shape: tuple[int, ...]
    variant: str
    threads: int


@functools.cache
def kernel_of(loss):
    if loss in USER_DEFINED:
        return runpy.run_path(str(Path(__file__).parents[1] / "losses" / "textbook.py"))[loss]
    return getattr(symloss_kernels, loss)


def draw(seed, cores, passes=1):
    """In each pass, a loss has two cells of `value_and_grad` and one of another method.

    Every other factor is dealt from a shuffled deck, so that all its levels appear about equally.
    """
    rng = np.random.default_rng(seed)
    methods, dtypes = _Deck(rng, OTHER_METHODS), _Deck(rng, ("float32", "float64"))
    powers, columns = _Deck(rng, POWERS), _Deck(rng, COLUMNS)
    variants, threads = _Deck(rng, ("plain", *VARIANTS)), _Deck(rng, (1, cores) * 2)
    cells = [Cell(loss, "value_and_grad", *rest, "plain", cores) for loss, *rest in LANDMARKS]
    for _, loss in itertools.product(range(passes), FORMULAS):
        signature = kernel_of(loss).signature
        no_diagonal = signature.has_rows and loss not in HAS_DIAGONAL
        other = methods.deal(set(OTHER_METHODS) - ({"grad_hess"} if no_diagonal else set()))
        for method in ("value_and_grad", "value_and_grad", other):
            variant = variants.deal(_variants(loss, signature))
            elements = int(10 ** powers.deal() * rng.uniform(1, 1.5))
            if signature.has_rows:
                length = round(np.exp(rng.uniform(*np.log(columns.deal()))))
            else:
                length = int(rng.integers(3, 10)) if variant == "fortran" else None
            shape = (elements,) if length is None else (max(elements // length, 2), length)
            cells.append(Cell(loss, method, dtypes.deal(), shape, variant, threads.deal()))
    return cells


class _Deck:
    def __init__(self, rng, levels):
        self.rng, self.levels, self.left = rng, levels, []

    def deal(self, allowed=None):
        """The next allowed level. Those passed over stay on top."""
        allowed = self.levels if allowed is None else allowed
        if not any(level in allowed for level in self.left):
            self.left += [self.levels[i] for i in self.rng.permutation(len(self.levels))]
        return self.left.pop(next(i for i, level in enumerate(self.left) if level in allowed))


def _variants(loss, signature):
    targets = [x for x in signature.arrays if x.name not in signature.wrt and not x.vector]
    applies = {
        "integer": any(x.domain in (*_ZERO_OR_ONE, *_COUNTS, domains.SIGN) for x in targets),
        "bool": any(x.domain in _ZERO_OR_ONE for x in targets),
        "saturated": loss in LOGITS,
        "parameters": any(x.name in PARAMETERS for x in signature.parameters),
    }
    return [variant for variant in VARIANTS if applies.get(variant, True)]


_ZERO_OR_ONE = (domains.BINARY, domains.PROBABILITY)
_COUNTS = (domains.COUNT, domains.NON_NEGATIVE)


class Data:
    """A cell's arguments, as NumPy arrays. The differentiated arrays come first."""

    def __init__(self, cell, seed):
        self.cell, self.kernel = cell, kernel_of(cell.loss)
        self.signature = signature = self.kernel.signature
        self._rng = np.random.default_rng(seed)
        self._samples = cell.shape[:-1] if signature.has_rows else cell.shape
        order = "F" if cell.variant == "fortran" else "C"
        self.arrays = [np.asarray(self._values(x), order=order) for x in signature.arrays]
        self.wrt = len(signature.wrt)
        self.vector = [
            np.asarray(self._normal(x.shape), order=order)
            for x in self.arrays[: self.wrt * (cell.method == "hvp")]
        ]
        self.weight = self._uniform(self._samples) + 0.5 if cell.variant == "weights" else None
        self.parameters = {
            x.name: PARAMETERS[x.name] if cell.variant == "parameters" else x.default
            for x in signature.parameters
            if x.name in PARAMETERS
        }

    def _normal(self, shape):
        return self._rng.standard_normal(shape, self.cell.dtype)

    def _uniform(self, shape):
        return self._rng.random(shape, self.cell.dtype)

    def _values(self, array):
        cell, domain, rng = self.cell, array.domain, self._rng
        shape = cell.shape if array.vector else self._samples
        predicted = array.name in self.signature.wrt
        if domain == domains.LABEL:
            return rng.integers(cell.shape[-1], size=shape)
        if domain == domains.REAL and predicted and cell.variant == "saturated":
            # Wide enough for exponentials to pass through the subnormal numbers.
            return self._normal(shape) * (50 if cell.dtype == "float32" else 400)
        if domain == domains.REAL:
            return self._normal(shape) * (0.4 if array.name.startswith("log_s") else 1)
        if domain == domains.POSITIVE:
            return np.exp(self._normal(shape) / 2)
        if array.vector:
            shares = self._uniform(shape) + 0.01
            shares /= shares.sum(-1, keepdims=True)
            return np.log(shares) if domain == domains.LOG_PROBABILITY else shares
        if predicted:
            return 0.01 + 0.98 * self._uniform(shape)
        whole = rng.poisson(3, shape) if domain in _COUNTS else self._uniform(shape) < 0.5
        whole = 2 * whole - 1 if domain == domains.SIGN else whole
        return whole.astype({"integer": np.int64, "bool": bool}.get(cell.variant, cell.dtype))
