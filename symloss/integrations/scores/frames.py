"""What pandas objects say beyond their numbers, which reading them as arrays would lose."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symloss.calls.conversion import as_array
from symloss.errors import InputError, InputTypeError


def _is_pandas(data: Any, *kinds: str) -> bool:
    # Nobody can hold a pandas object before pandas is imported.
    return isinstance(data, tuple(getattr(sys.modules.get("pandas"), x, ()) for x in kinds))


def require_same_rows(arguments: Mapping[str, Any]) -> None:
    """Rows are paired by position, so their labels must not pair them in another way.

    Aligning them would be a guess: after `DataFrame(scale(shuffled))` the positions are right and
    the labels wrong, and after `y.sort_values()` it is the reverse.
    """
    indexes = {
        name: x.index for name, x in arguments.items() if _is_pandas(x, "Series", "DataFrame")
    }
    for (first, a), (name, b) in itertools.combinations(indexes.items(), 2):
        if not (a.equals(b) or _only_numbers_rows(a, b) or _only_numbers_rows(b, a)):
            raise InputError(
                f"`{name}` has another index than `{first}`, so it is unclear which rows belong "
                f"together: pair them by label with `.loc[{first}.index]`, or by position with "
                "`.to_numpy()`"
            )


def _only_numbers_rows(index: Any, other: Any) -> bool:
    """Whether the index is pandas' default, and cannot be meant as the other's labels."""
    is_default = index.equals(sys.modules["pandas"].RangeIndex(len(index)))
    return is_default and not other.to_flat_index().isin(index).all()


def refuse_categories(X: Any) -> None:
    """A column of the categories 0 and 1 is its own indicator."""
    if not _is_pandas(X, "DataFrame"):
        return
    for name, dtype in X.dtypes.items():
        is_categorical = dtype.type is sys.modules["pandas"].CategoricalDtype.type
        if is_categorical and list(getattr(dtype, "categories", ())) != [0, 1]:
            raise InputTypeError(
                f"column {name!r} of `X` is categorical: give its levels a coefficient each with "
                "`pd.get_dummies(X, drop_first=True)`, or fit one slope with `.astype(float)`"
            )


def in_order(table: Any, names: Sequence[str]) -> Any:
    """A frame whose columns have these names is read by name."""
    is_named = _is_pandas(table, "DataFrame") and set(table.columns) == set(names)
    return table[list(names)] if is_named else table


def column_or_table(name: str, values: Any) -> np.ndarray:
    """A table of one column, such as `frame[["y"]]`, is that column."""
    array = as_array(name, values)
    return array[:, 0] if array.shape[1:] == (1,) else array
