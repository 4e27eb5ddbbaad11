"""The annotations that declare an argument's domain. To a type checker they are all `Any`."""

import typing
from typing import Annotated, Any, TypeAlias, TypeVar

from symloss.errors import DefinitionError
from symloss.ir import signature
from symloss.ir.signature import Domain

_T = TypeVar("_T")
_VECTOR = "vector"

Real: TypeAlias = Annotated[Any, signature.REAL]
Positive: TypeAlias = Annotated[Any, signature.POSITIVE]
NonNegative: TypeAlias = Annotated[Any, signature.NON_NEGATIVE]
Probability: TypeAlias = Annotated[Any, signature.PROBABILITY]
LogProbability: TypeAlias = Annotated[Any, signature.LOG_PROBABILITY]
Binary: TypeAlias = Annotated[Any, signature.BINARY]
Sign: TypeAlias = Annotated[Any, signature.SIGN]
Count: TypeAlias = Annotated[Any, signature.COUNT]
Label: TypeAlias = Annotated[Any, signature.LABEL]
IgnoredLabel: TypeAlias = Annotated[Any, signature.IGNORED_LABEL]
Vector: TypeAlias = Annotated[_T, _VECTOR]


def Interval(low: float, high: float, *, low_open: bool = False, high_open: bool = False) -> Domain:
    """The numbers from `low` to `high`, used as `Annotated[sl.Real, sl.Interval(1, 2)]`."""
    if not low < high:
        raise DefinitionError(f"an interval needs low < high, not {low} and {high}")
    return signature.interval(float(low), float(high), low_open=low_open, high_open=high_open)


def read_annotation(annotation: object) -> tuple[Domain | None, bool]:
    """The domain that an annotation declares, if any, and whether it is a vector."""
    if isinstance(annotation, Domain):
        return annotation, False
    marks = _marks(annotation)
    domains = [mark for mark in marks if isinstance(mark, Domain)]
    vectors = marks.count(_VECTOR)
    return (domains[-1] if domains and vectors <= 1 else None), vectors == 1


def _marks(annotation: object) -> list[object]:
    """All that is attached to an annotation, also behind a `type` statement."""
    if isinstance(annotation, typing.TypeAliasType):
        return _marks(annotation.__value__)
    if typing.get_origin(annotation) is not Annotated:
        return []
    inner, *marks = typing.get_args(annotation)
    return [*_marks(inner), *marks]


def assumptions(domain: Domain) -> dict[str, bool]:
    """What SymPy may take for granted about a member of `domain`."""
    facts = {
        "real": True,
        "integer": domain.whole,
        "nonnegative": domain.low >= 0,
        "nonpositive": domain.high <= 0,
        "nonzero": not contains(domain, 0),
    }
    return {name: True for name, holds in facts.items() if holds}


def contains(domain: Domain, value: float) -> bool:
    if domain.two_valued:
        return value in (domain.low, domain.high)
    above = value > domain.low if domain.low_open else value >= domain.low
    below = value < domain.high if domain.high_open else value <= domain.high
    return above and below and (not domain.whole or float(value).is_integer())
