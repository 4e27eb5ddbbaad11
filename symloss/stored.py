"""All that generated modules and pickles name. These names are part of the format.

Besides those below it has every operation of `ir/ops.py` and every function of `functions/`.
"""

from typing import Any

from symloss import functions
from symloss.ir.formula import Formula
from symloss.ir.graph import OPS
from symloss.ir.guarding import estimated, tracked
from symloss.ir.ops import pi, position, ratio, row_length
from symloss.ir.relation import Relation
from symloss.ir.serialise import require_format
from symloss.ir.signature import (
    BINARY,
    COUNT,
    IGNORED_LABEL,
    LABEL,
    LOG_PROBABILITY,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    SIGN,
    Array,
    Parameter,
    Signature,
    interval,
)
from symloss.runtime.kernel import Kernel, load_kernel


def __getattr__(name: str) -> Any:
    if name in functions.__all__:
        return getattr(functions, name)
    if name in OPS:
        return OPS[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
