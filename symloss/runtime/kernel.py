"""A formula as an object that can be called on arrays."""

import copy
import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from symloss.calls.reshaping import by_bucket
from symloss.errors import InputError, InputTypeError
from symloss.ir import serialise
from symloss.ir.formula import Formula
from symloss.ir.graph import Node, Type
from symloss.ir.methods import METHODS, Method
from symloss.ir.signature import Signature
from symloss.runtime.dispatch import Route
from symloss.runtime.method_functions import synthesise
from symloss.system.cache import BUILDING
from symloss.system.float_mode import default_float_mode


class Kernel:
    """A loss with its derivatives. Each method is compiled when it is first called in a dtype."""

    value: Callable[..., Any]
    grad: Callable[..., Any]
    value_and_grad: Callable[..., Any]
    grad_hess: Callable[..., Any]
    hvp: Callable[..., Any]
    __call__: Callable[..., Any]

    def __init__(self, formula: Formula, doc: str = "") -> None:
        self.formula = formula
        self._bind(formula.signature, _routes(formula.signature, formula.nodes), doc)

    def _bind(self, signature: Signature, routes: dict[str, Route], doc: str) -> None:
        self.signature, self._routes = signature, routes
        self.__name__, self.__doc__ = signature.name, doc
        members: dict[str, Any] = {"__doc__": doc, "__module__": __name__}
        for name, route in self._routes.items():
            members[name] = synthesise(route.method, self.signature, route)
            members[name].__doc__ = f"{route.method.summary}\n\n{doc}".strip()
        # `help` and the call operator look at the class, so each kernel has one of its own.
        members["__call__"] = members["value"]
        members["__signature__"] = inspect.signature(members["value"].__get__(self))
        self.__class__ = type(self.__name__, (type(self),), members)

    def formula_for(self, method: Method) -> Formula:
        """A formula whose outputs for this method, at least, are guarded and checked."""
        return self.formula

    def float64_formula(self) -> Formula:
        """A formula whose value and dropped terms, at least, are guarded and checked in float64."""
        return self.formula

    @property
    def fingerprint(self) -> str:
        """A hash of all that the kernel computes."""
        content = repr(serialise.to_data(self.formula))
        return hashlib.sha256(content.encode()).hexdigest()

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{inspect.signature(self.value)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_kernel, (serialise.FORMAT, serialise.to_data(self.formula), self.__doc__)

    def denominator(self, *arrays: Any, **options: Any) -> float:
        """What the mean of `value` with these arguments divides by, for combining batches.

        It reads only the weights and the arrays that they depend on, and checks no array's values.
        """
        bound = inspect.signature(self.value).bind(*arrays, **options)
        bound.apply_defaults()
        groups = bound.arguments.pop("groups") if self.signature.takes_groups else None
        *given, _, weight, _, n_threads = bound.arguments.values()
        route, flat = self._routes["value"], (*given, "mean", weight, n_threads, None)
        calls = [flat] if groups is None else by_bucket(self.signature, route.method, groups, flat)
        return sum(route.total_weight(*call) for call in calls)

    def jit(self, method: str, /, **parameters: Any) -> Callable[..., Any]:
        """`method` with these parameters as a function of one sample, for `@numba.njit` code.

        It takes numbers or 1-D rows, and `vector` last. It returns what the method does, unreduced.
        """
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"`method` takes one of {', '.join(METHODS)}, not {method!r}")
        keywords = inspect.signature(self.value).parameters
        values = {x.name: keywords[x.name].default for x in self.signature.parameters}
        for name in parameters.keys() - values:
            known = ", ".join(values) or "none"
            raise InputTypeError(f"{self.__name__} has no parameter `{name}`; it has {known}")
        for name, value in (values := values | parameters).items():
            if value is inspect.Parameter.empty:
                raise InputTypeError(f"{self.__name__} needs its parameter `{name}`")
        from symloss.backends.cpu.jit.function import sample_function

        route = self._routes[method]
        function = sample_function(self.signature, route.method, route.versions, values)
        function.remake = functools.partial(self.jit, method, **copy.deepcopy(parameters))
        return function

    @default_float_mode()
    def assembly(self, method: str, dtype: Any, columns: int = 1000) -> str:
        """The machine code that `method` runs with default parameters, on rows of this length."""
        from symloss.backends.cpu import assembly
        from symloss.passes.fast_path import fast_path

        versions = self._routes[method].versions(Type(np.dtype(dtype).name))
        return assembly(fast_path(versions.all[-1].program), columns)


def load_kernel(number: int, data: dict[str, Any], doc: str) -> Kernel:
    serialise.require_format(number)
    with BUILDING:
        return Kernel(serialise.from_data(data), doc)


# Pickles name it there, so that this file is free to move.
load_kernel.__module__ = "symloss.stored"


def _unpickle(number: int, signature: Signature, graph: serialise.FlatGraph, doc: str) -> Kernel:
    """Pickles of format 1 name this function."""
    with BUILDING:
        return Kernel(Formula.from_nodes(signature, serialise.unflatten(graph)), doc)


@functools.cache
def _routes(signature: Signature, outputs: tuple[Node, ...]) -> dict[str, Route]:
    """Equal graphs are one object, so all kernels of one formula share whatever is compiled."""
    formula = Formula.from_nodes(signature, outputs)
    return {x.name: Route(signature, x, lambda method, type: formula) for x in METHODS.values()}
