"""A formula as an object that can be called on arrays."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symloss.errors import InputError
from symloss.runtime import intake
from symloss.runtime.cache import BUILDING
from symloss.runtime.conversion import is_on_gpu
from symloss.runtime.float_mode import default_float_mode
from symloss.runtime.formula import Formula
from symloss.runtime.graph import Node, Type
from symloss.runtime.methods import METHODS, Method, synthesise
from symloss.runtime.portable import (
    FORMAT,
    FlatGraph,
    flatten,
    formula_of,
    outputs_of,
    require_format,
    unflatten,
)
from symloss.runtime.signature import IGNORED_LABEL, Signature
from symloss.runtime.widening import NeedsFloat64, call_in_float64, underflows, widened

if TYPE_CHECKING:
    from symloss.runtime.cpu import Plan
    from symloss.runtime.versions import Versions

_MAX_PLANS = 512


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
        self._bind(formula.signature, _routes(formula.signature, outputs_of(formula)), doc)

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

    @property
    def fingerprint(self) -> str:
        """A hash of all that the kernel computes."""
        related = (node for relation in self.signature.requires for node in relation.nodes)
        content = repr((self.signature, flatten([*outputs_of(self.formula), *related])))
        return hashlib.sha256(content.encode()).hexdigest()

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{inspect.signature(self.value)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (FORMAT, self.signature, flatten(outputs_of(self.formula)), self.__doc__)

    @default_float_mode()
    def denominator(self, *arrays: Any, **options: Any) -> float:
        """What the mean of `value` with these arguments divides by, for combining batches.

        It reads only the weights and the arrays that they depend on, and checks no array's values.
        """
        bound = inspect.signature(self.value).bind(*arrays, **options)
        bound.apply_defaults()
        *given, _, weight, _, n_threads = bound.arguments.values()
        route = self._routes["value"]
        flat = (*given, "mean", weight, n_threads, None)
        converted = intake.convert(self.signature, route.method, flat)
        try:
            return route.total_weight(converted)
        except NeedsFloat64:
            return route.total_weight(widened(converted))

    @default_float_mode()
    def assembly(self, method: str, dtype: Any, columns: int = 1000) -> str:
        """The machine code that `method` runs with default parameters, on rows of this length."""
        from symloss.runtime.cpu import assembly
        from symloss.runtime.hopeful import hopeful

        versions = self._routes[method].versions(Type(np.dtype(dtype).name))
        return assembly(hopeful(versions.all[-1].program), columns)


def _unpickle(number: int, signature: Signature, graph: FlatGraph, doc: str) -> Kernel:
    require_format(number)
    with BUILDING:
        return Kernel(formula_of(signature, unflatten(graph)), doc)


@functools.cache
def _routes(signature: Signature, outputs: tuple[Node, ...]) -> dict[str, Route]:
    """Equal graphs are one object, so all kernels of one formula share whatever is compiled."""
    formula = formula_of(signature, outputs)
    return {x.name: Route(signature, x, lambda method, type: formula) for x in METHODS.values()}


class Route:
    """The way from one method's arguments to its machine code.

    A plan is a function that runs calls of one layout: the same shapes, strides, dtypes, parameters
    and options. Those are checked when it is made, and later calls only have to find it. Most plans
    also serve batches that are a little longer or shorter.
    """

    NeedsFloat64 = NeedsFloat64

    def __init__(
        self, signature: Signature, method: Method, formula_for: Callable[[Method, Type], Formula]
    ) -> None:
        self.signature, self.method, self._formula_for = signature, method, formula_for
        self.plans: dict[Hashable, Callable[..., Any]] = {}
        # These are compiled code, so they come with the first plan.
        self.describe: Callable[..., Hashable] = lambda *arguments: None
        self.describe_loosely: Callable[..., Hashable] = self.describe
        self.dispatch: Callable[..., Any] = _dispatch_first
        # By layout without the scalar parameters, which a schedule may change at every call.
        self._latest: dict[Hashable, Plan] = {}
        first = len(method.arrays(signature))
        self._scalars = {
            position: parameter
            for position, parameter in enumerate(signature.parameters, first)
            if not parameter.vector and parameter.domain != IGNORED_LABEL
        }
        self.prepare, self.split = self._prepare, functools.partial(split_vector, signature)
        self.versions = functools.cache(self._versions)

    @default_float_mode()
    def in_float64(self, *arguments: Any) -> Any:
        return call_in_float64(self.signature, self.method, self._prepare, arguments)

    def total_weight(self, converted: Sequence[Any]) -> float:
        from symloss.runtime import cpu

        call = intake.Call.of(self.signature, self.method, converted)
        with BUILDING:
            plan = cpu.Plan(cpu.entry_points(), self.versions(call.type), call, len(converted))
        return (_refuse if _has_tiny_parameter(plan, converted) else plan.total_weight)(*converted)

    def _versions(self, type: Type) -> Versions:
        from symloss.runtime.versions import Versions

        return Versions(self._formula_for(self.method, type), self.method, type)

    def _prepare(self, *arguments: Any) -> Any:
        # Arrays on another device never match a plan, so this is where their target takes over.
        if any(map(is_on_gpu, arguments)):
            from symloss.runtime import cuda

            return cuda.call(self.signature, self.method, self.versions, arguments)
        converted = intake.convert(self.signature, self.method, arguments)
        run = functools.partial(self.dispatch, self.plans, self._plan_and_run)
        changed = {i: x for i, x in enumerate(converted[: len(arguments)]) if x is not arguments[i]}
        if changed and all(type(arguments[i]) in (float, int) for i in changed):
            # A layout holds Python numbers by value, so their arrays serve again.
            direct = functools.partial(_substituted, run, changed)
            _remember(self.plans, self.describe(*arguments), direct)
        return run(*converted)

    def _plan_and_run(self, *converted: Any) -> Any:
        others = [None if i in self._scalars else x for i, x in enumerate(converted)]
        latest = self._latest.get(self.describe(*others))
        plan = latest and latest.retuned({x: converted[i] for i, x in self._scalars.items()})
        plan = plan or self._new_plan(converted)
        is_tiny = _has_tiny_parameter(plan, converted)
        function = _refuse if is_tiny else plan.function(self._plan_and_run)
        _remember(self._latest, self.describe(*others), plan)
        _remember(self.plans, self.describe(*converted), function)
        if plan.serves_other_lengths:
            _remember(self.plans, self.describe_loosely(*converted), function)
        return function(*converted)

    def _new_plan(self, converted: Sequence[Any]) -> Plan:
        from symloss.runtime import cpu

        call = intake.Call.of(self.signature, self.method, converted)
        with BUILDING:
            compiled = cpu.entry_points()
            self.describe, self.describe_loosely = compiled.describe, compiled.describe_loosely
            self.dispatch = compiled.dispatch
            plan = cpu.Plan(compiled, self.versions(call.type), call, len(converted))
            plan.compile_all()
        return plan


def split_vector(signature: Signature, vector: Any) -> Sequence[Any]:
    """The parts of `vector`, where several arrays are differentiated."""
    if not isinstance(vector, tuple | list) or len(vector) != len(signature.wrt):
        names = ", ".join(signature.wrt)
        raise InputError(f"`vector` takes a tuple with one array for each of {names}")
    return vector


def _dispatch_first(plans: Any, prepare: Callable[..., Any], *arguments: Any) -> Any:
    """Until there is a compiled dispatcher, which sees to the floating-point mode as well."""
    with default_float_mode():
        return prepare(*arguments)


def _has_tiny_parameter(plan: Plan, converted: Sequence[Any]) -> bool:
    """One that is too large for float32 has been refused already."""
    return plan.dtype.itemsize == 4 and any(underflows(x) for x in converted if type(x) is float)


def _refuse(*arguments: Any) -> float:
    raise NeedsFloat64


def _substituted(plan: Callable[..., Any], changed: dict[int, Any], *arguments: Any) -> Any:
    return plan(*map(changed.get, range(len(arguments)), arguments))


def _remember(plans: dict[Hashable, Any], layout: Hashable, plan: Any) -> None:
    if len(plans) >= _MAX_PLANS:
        plans.clear()
    if layout:
        plans[layout] = plan
