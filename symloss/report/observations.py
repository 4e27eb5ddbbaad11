"""The small data set that a comparison may fit its losses to."""

import math
from collections.abc import Mapping, Sequence

from symloss.errors import DefinitionError
from symloss.ir.signature import Signature
from symloss.language.domains import contains

MAX_OBSERVATIONS = 100

Observations = Mapping[str, Sequence[float]]


def suits(data: Observations, signature: Signature) -> bool:
    """Whether the data give all that a loss of one scalar prediction reads."""
    needed = [x.name for x in signature.arrays if x.name not in signature.wrt]
    is_simple = len(signature.wrt) == 1 and not signature.has_rows
    return is_simple and bool(needed) and all(name in data for name in needed)


def checked_observations(
    data: Observations, signatures: Sequence[Signature], owner: str
) -> dict[str, tuple[float, ...]]:
    fitted = [signature for signature in signatures if suits(data, signature)]
    columns = {}
    for name, values in data.items():
        arrays = [x for s in fitted for x in s.arrays if x.name == name and name not in s.wrt]
        if not arrays:
            raise DefinitionError(
                f"{owner}: no loss can be fitted to `{name}`. That takes a loss of one scalar "
                "prediction, and data for each of its other arrays"
            )
        try:
            columns[name] = tuple(map(float, values))
        except TypeError, ValueError:
            raise DefinitionError(f"{owner}: `{name}` must be a list of numbers") from None
        if not 0 < len(columns[name]) <= MAX_OBSERVATIONS:
            raise DefinitionError(f"{owner}: `{name}` must have 1 to {MAX_OBSERVATIONS} values")
        for array in arrays:
            for value in columns[name]:
                if not (math.isfinite(value) and contains(array.domain, value)):
                    raise DefinitionError(
                        f"{owner}: `{name}` takes {array.domain.rule}, not {value}"
                    )
    for signature in fitted:
        if len({len(columns[x.name]) for x in signature.arrays if x.name not in signature.wrt}) > 1:
            raise DefinitionError(f"{owner}: the data of {signature.name} differ in length")
    return columns
