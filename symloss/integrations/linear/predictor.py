"""The designs of a model's parameters, side by side as one matrix, and predictions from them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from symloss.errors import InputError
from symloss.integrations.linear.bounded import Link, linked
from symloss.integrations.linear.design import as_matrix, require_finite_matrix
from symloss.integrations.scores.frames import require_same_rows
from symloss.integrations.scores.loss import offset_table
from symloss.ir.signature import Signature


@dataclass(frozen=True)
class Columns:
    """One design's place in the joint matrix. `labels` is empty unless it was a frame."""

    span: slice
    labels: list[Any]

    @property
    def width(self) -> int:
        return self.span.stop - self.span.start


# By parameter, or under None where the linear parameters share one design.
type Layout = dict[str | None, Columns]


def argument_name(key: str | None) -> str:
    return "X" if key is None else f"X[{key!r}]"


def given_designs(X: Any) -> dict[str, Any]:
    """By the names that errors give them."""
    return {argument_name(k): x for k, x in X.items()} if isinstance(X, Mapping) else {"X": X}


def linear_parameters(signature: Signature, X: Any, names: Any) -> tuple[str, ...]:
    """The predicted parameters that have a design, in the kernel's order."""
    learned = {x.name for x in signature.arrays if x.learned}
    wrt = tuple(name for name in signature.wrt if name not in learned)
    if not wrt and X is None and names is None:
        return ()
    if isinstance(X, Mapping):
        if names is not None:
            raise InputError("the keys of `X` name the linear parameters, so leave out `linear`")
        if not set(X) <= set(wrt):
            raise InputError(
                f"a dict `X` has a design for any of {', '.join(wrt)}, but its keys are {list(X)}"
            )
        return tuple(name for name in wrt if name in X)
    names = wrt[:1] if names is None else [names] if isinstance(names, str) else names
    if not names or not set(names) <= set(wrt):
        if not wrt:
            raise InputError(f"{signature.name} has only learned parameters, so `X` must be None")
        raise InputError(f"`linear` takes one or more of {', '.join(wrt)}, not {names!r}")
    ordered = tuple(name for name in wrt if name in names)
    # Scores and intercepts are in the kernel's order, and `coef` has to agree with both.
    if not isinstance(names, Set) and tuple(names) != ordered:
        raise InputError(
            f"`linear` is {names!r}, but every result is in the order of {signature.name}'s "
            f"parameters: write linear={ordered!r}"
        )
    return ordered


def join_designs(X: Any, keys: Sequence[Any]) -> tuple[Any, Layout]:
    """The matrix, which is None where no design is given, and what its columns are."""
    given = {key: X[key] for key in keys} if isinstance(X, Mapping) else {None: X}
    matrices = {k: as_matrix(x, argument_name(k)) for k, x in given.items() if x is not None}
    layout, start = {}, 0
    for key, design in given.items():
        stop = start + (matrices[key].shape[1] if key in matrices else 0)
        layout[key], start = Columns(slice(start, stop), list(getattr(design, "columns", ()))), stop
    lengths = {argument_name(key): x.shape[0] for key, x in matrices.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"`{name}` has {length}" for name, length in lengths.items())
        raise InputError(f"the designs differ in their number of rows: {listed}")
    parts = list(matrices.values())
    if len(parts) < 2:
        return next(iter(parts), None), layout
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_array, parts)), "csr", np.float64), layout
    return np.hstack(parts), layout


def require_finite_designs(matrix: Any, layout: Layout) -> None:
    for key, columns in layout.items():
        require_finite_matrix(argument_name(key), matrix[:, columns.span])


@dataclass(frozen=True, eq=False)
class Predictor:
    """`weights` has, for each score, a coefficient for each joint column and then an intercept."""

    weights: np.ndarray
    layout: Layout
    parameters: tuple[str, ...] = ()
    has_classes: bool = False
    links: dict[int, Link] = field(default_factory=dict)

    def __call__(self, X: Any, offset: Any) -> np.ndarray:
        matrix = self._matrix(X)
        if matrix is None:
            matrix = np.empty((len(offset) if np.ndim(offset) else 1, 0))
        scores = matrix @ self.weights[:, :-1].T + self.weights[:, -1]
        require_same_rows({**given_designs(X), "offset": offset})
        if offset is not None:
            table = offset_table(offset, self.parameters, self.has_classes, scores.shape)
            refuse_bounded_offset(table, self.links, self.parameters)
            scores += table
        scores = linked(self.links, scores)
        return scores[:, 0] if len(self.weights) == 1 else scores

    def _matrix(self, X: Any) -> Any:
        keys = list(self.layout)
        if set(X if isinstance(X, Mapping) else [None]) != set(keys):
            wanted = "one design" if None in keys else f"a dict with the keys {keys}"
            raise InputError(f"`X` must be {wanted}, as it was in the fit")
        matrix, layout = join_designs(X, keys)
        for key, fitted in self.layout.items():
            name, found = argument_name(key), layout[key]
            if fitted.labels and found.labels not in ([], fitted.labels):
                raise InputError(
                    f"`{name}` has the columns {found.labels}, but the fit {fitted.labels}"
                )
            if found.width != fitted.width:
                raise InputError(
                    f"`{name}` has {found.width} columns, but the fit has {fitted.width}"
                )
        return matrix


def refuse_bounded_offset(
    table: np.ndarray, links: Mapping[int, Link], parameters: Sequence[str]
) -> None:
    for column in links:
        if table[:, column].any():
            raise InputError(
                f"`{parameters[column]}` is bounded, so it is one constant and takes no offset"
            )
