"""What a kernel takes: its arrays, its parameters and their domains."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symloss.ir.relation import Relation

# Keywords of every method, which no argument of a loss may be called.
CALL_OPTIONS = ("reduction", "sample_weight", "out", "n_threads", "vector")
REDUCTIONS = ("mean", "sum", "none")


@dataclass(frozen=True)
class Domain:
    """The values that an argument may hold. `rule` completes "`name` takes ..."."""

    rule: str
    low: float = -math.inf
    high: float = math.inf
    low_open: bool = False
    high_open: bool = False
    whole: bool = False
    # Only `low` and `high` themselves belong to the domain.
    two_valued: bool = False


REAL = Domain("real numbers")
POSITIVE = Domain("numbers above 0", 0, low_open=True)
NON_NEGATIVE = Domain("numbers that are 0 or more", 0)
PROBABILITY = Domain("probabilities, from 0 to 1", 0, 1)
LOG_PROBABILITY = Domain("log-probabilities, which are 0 or less", high=0)
BINARY = Domain("labels that are 0 or 1", 0, 1, whole=True, two_valued=True)
SIGN = Domain("labels that are -1 or +1", -1, 1, whole=True, two_valued=True)
COUNT = Domain("counts: whole numbers that are 0 or more", 0, high_open=True, whole=True)
LABEL = Domain("class labels: whole numbers from 0 to K - 1", 0, high_open=True, whole=True)
# A parameter that formulas never read: samples with this label count for nothing.
IGNORED_LABEL = Domain("a whole number or None", whole=True)


def interval(low: float, high: float, *, low_open: bool = False, high_open: bool = False) -> Domain:
    opening, closing = "(" if low_open else "[", ")" if high_open else "]"
    return Domain(f"numbers in {opening}{low:g}, {high:g}{closing}", low, high, low_open, high_open)


@dataclass(frozen=True)
class Array:
    """A positional argument. A vector has one more axis than the samples: the last."""

    name: str
    domain: Domain
    vector: bool = False
    # A keyword parameter that is differentiated. To a formula it is an array like any other, whose
    # value all samples happen to share. These come after the other arrays.
    learned: bool = False
    default: float | None = None


@dataclass(frozen=True)
class Parameter:
    """A keyword argument, shared by all samples.

    It is required where `default` is None, except for an `IGNORED_LABEL`. A vector takes one value
    per column, or one number for all of them, or None for its default.
    """

    name: str
    domain: Domain
    default: float | None = None
    vector: bool = False


@dataclass(frozen=True)
class Signature:
    name: str
    arrays: tuple[Array, ...]
    parameters: tuple[Parameter, ...]
    wrt: tuple[str, ...]
    reduction: str = "mean"
    # The loss is a negative log-likelihood that lacks, at most, terms free of `wrt`.
    likelihood: bool = False
    # These are graphs, so only a kernel's signature has them. A definition keeps its own in SymPy.
    requires: tuple[Relation, ...] = field(default=(), repr=False)

    @property
    def has_rows(self) -> bool:
        return any(array.vector for array in self.arrays)

    @property
    def takes_groups(self) -> bool:
        """Whether its methods have the option `groups`. An argument of that name keeps it."""
        has_own = "groups" in [x.name for x in self.arrays] + [x.name for x in self.parameters]
        return not has_own and any(x.vector and not x.learned for x in self.arrays)

    @property
    def inputs(self) -> tuple[Array | Parameter, ...]:
        """The arguments that formulas read, in the order in which they take them."""
        return (*self.arrays, *(p for p in self.parameters if p.domain != IGNORED_LABEL))
