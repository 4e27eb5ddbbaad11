"""The names that `import symloss as sl` offers."""

from symloss.api import Comparison, Loss, check_derivatives, likelihood, loss
from symloss.errors import (
    AccuracyError,
    DefinitionError,
    FormatError,
    InputError,
    InputTypeError,
    SymlossError,
)
from symloss.language.domains import (
    Binary,
    Count,
    IgnoredLabel,
    Interval,
    Label,
    LogProbability,
    NonNegative,
    Positive,
    Probability,
    Real,
    Sign,
    Vector,
)
from symloss.language.primitive import primitive
from symloss.language.rows import one_hot, pick, prod, size, sum

__all__ = [
    "AccuracyError",
    "Binary",
    "Comparison",
    "Count",
    "DefinitionError",
    "FormatError",
    "IgnoredLabel",
    "InputError",
    "InputTypeError",
    "Interval",
    "Label",
    "LogProbability",
    "Loss",
    "NonNegative",
    "Positive",
    "Probability",
    "Real",
    "Sign",
    "SymlossError",
    "Vector",
    "check_derivatives",
    "likelihood",
    "loss",
    "one_hot",
    "pick",
    "primitive",
    "prod",
    "size",
    "sum",
]
