"""Linear models of any loss, fitted by SciPy's optimisers with the derived Hessian."""

from symloss.integrations._optional import require

require("scipy", "scipy")
require("threadpoolctl", "scipy")

from symloss.errors import (  # noqa: E402
    ConvergenceError,
    FitError,
    SeparationError,
    SingularDesignError,
)
from symloss.integrations.linear.fit import fit_linear  # noqa: E402
from symloss.integrations.linear.objective import LinearObjective  # noqa: E402
from symloss.integrations.linear.result import LinearFit  # noqa: E402

__all__ = [
    "ConvergenceError",
    "FitError",
    "LinearFit",
    "LinearObjective",
    "SeparationError",
    "SingularDesignError",
    "fit_linear",
]
