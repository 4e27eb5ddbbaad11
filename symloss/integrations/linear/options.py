"""`start` and `clusters`, from the forms in which users give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symloss.calls.conversion import as_array
from symloss.errors import InputError, InputTypeError
from symloss.integrations.linear.problem import Term
from symloss.integrations.linear.result import LinearFit


def given_start(start: Any, terms: Sequence[Term]) -> np.ndarray:
    """A number for each term, before its link, and NaN where `start` gives none."""
    names = [term.name for term in terms]
    if isinstance(start, LinearFit):
        # An earlier fit may have columns that this one lacks.
        known = {*names, *(term.alias for term in terms)}
        start = {k: x for k, x in zip(start.names, start.estimates, strict=True) if k in known}
        if not start:
            raise InputError(f"the fit given as `start` has none of the names {names}")
    if hasattr(start, "iloc") and not all(isinstance(x, int) for x in start.index):
        start = dict(start.items())
    if isinstance(start, Mapping):
        places = [_place(name, terms) for name in start]
        values = as_array("start", list(start.values()))
    else:
        places, values = list(range(len(terms))), as_array("start", start)
    if values.shape != (len(places),):
        wanted = [names[i] for i in places]
        raise InputError(f"`start` takes one number for each of {wanted}, not shape {values.shape}")
    given = np.full(len(terms), np.nan)
    for place, value in zip(places, values.tolist(), strict=True):
        link = terms[place].link
        low, high = (link.low, link.high) if link else (-np.inf, np.inf)
        if not low < value < high:
            raise InputError(
                f"`start` has {value} for `{names[place]}`, which must lie in ({low:g}, {high:g})"
            )
        given[place] = link.inverse(value) if link else value
    return given


def _place(name: Any, terms: Sequence[Term]) -> int:
    places = [i for i, term in enumerate(terms) if term.name == str(name)]
    places = places or [i for i, term in enumerate(terms) if term.alias == str(name)]
    if len(places) != 1:
        names = [term.name for term in terms]
        raise InputError(f"`start` names {name!r}, which must be just one of {names}")
    return places[0]


def cluster_numbers(clusters: Any, is_counted: np.ndarray) -> np.ndarray:
    """From 0 up. A cluster whose samples all have weight 0 is none."""
    ids = np.asarray(clusters)
    if ids.shape != is_counted.shape:
        raise InputError(
            f"`clusters` has shape {ids.shape}, but must have shape {is_counted.shape}"
        )
    if hasattr(clusters, "isna"):
        is_missing = np.asarray(clusters.isna())
    else:
        # As objects, since NumPy would make text of a NaN in a list of text.
        items = np.asarray(clusters, object) if isinstance(clusters, list | tuple) else ids
        is_missing = (items != items) | np.ma.getmask(clusters)
        is_missing |= items.dtype == object and np.array([x is None for x in items])
    if np.any(is_missing & is_counted):
        raise InputError(f"clusters[{np.argmax(is_missing & is_counted)}] is missing")
    numbers = np.zeros(len(ids), np.intp)
    try:
        numbers[is_counted] = np.unique(ids[is_counted], return_inverse=True)[1]
    except TypeError as error:
        raise InputTypeError(f"`clusters` takes ids of one sortable type: {error}") from error
    if not numbers.any():
        raise InputError("`clusters` has one cluster, and errors need at least two")
    return numbers
