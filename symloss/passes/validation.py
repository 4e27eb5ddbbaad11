"""Whether values are in their domains: as a graph for kernels, and in NumPy for parameters."""

import math
from typing import Any

import numpy as np

from symloss.errors import InputError
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node, Type, constant
from symloss.ir.ops import equal, rint
from symloss.ir.signature import REAL, Array, Domain, Signature

WEIGHT = Array("sample_weight", Domain("finite numbers that are 0 or more", 0, high_open=True))


def takes_nan(array: Array, signature: Signature) -> bool:
    """NaN in such an array is no mistake: it makes the sample's results NaN."""
    return array.name in signature.wrt or array.domain == REAL


def contains(domain: Domain, x: Any, nan: bool = False) -> Any:
    """Whether a node, an array or a number is in the domain, or is NaN where `nan` allows that."""
    same: Any = equal if isinstance(x, Node) else np.equal
    nearest: Any = rint if isinstance(x, Node) else np.rint
    tests = []
    if domain.two_valued:
        tests.append(same(x, domain.low) | same(x, domain.high))
    else:
        if domain.low_open or domain.low > -math.inf:
            tests.append(x > domain.low if domain.low_open else x >= domain.low)
        if domain.high_open and domain.high == math.inf and isinstance(x, Node):
            # LLVM would turn `x < inf` and the test beside it into a slow look at the bits.
            tests.append(x <= FORMATS[x.type].largest)
        elif domain.high_open or domain.high < math.inf:
            tests.append(x < domain.high if domain.high_open else x <= domain.high)
        if domain.whole:
            tests.append(same(nearest(x), x))
    if nan and not tests:
        return constant(True, Type.BOOL) if isinstance(x, Node) else np.full(np.shape(x), True)
    inside = tests.pop() if tests else same(x, x)
    for test in tests:
        inside = inside & test
    return inside | ~same(x, x) if nan else inside


def out_of_domain(
    name: str, rule: str, value: Any, index: tuple[Any, ...] = (), dtype: Any = np.float64
) -> InputError:
    place = f"{name}[{', '.join(map(str, index))}]" if index else "it"
    message = f"`{name}` takes {rule}, but {place} is {value!s}"
    with np.errstate(all="ignore"):
        stored = np.dtype(dtype).type(value)
    if (stored == 0) != (value == 0) or math.isinf(stored) != math.isinf(value):
        message += f", which is {stored} in {np.dtype(dtype)}"
    return InputError(message)
