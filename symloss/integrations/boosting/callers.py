"""The library call that is running an objective or a metric."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def arguments_of(*functions: Callable[..., Any]) -> Mapping[str, Any]:
    """The arguments of the innermost running call of one of these functions, if there is one.

    Neither library shows its booster to an objective or a metric, so it is found on the stack.
    Only public functions are looked for, and only their documented arguments are read.
    """
    codes = [inspect.unwrap(function).__code__ for function in functions]
    frame = inspect.currentframe()
    while frame is not None and not any(frame.f_code is code for code in codes):
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)
