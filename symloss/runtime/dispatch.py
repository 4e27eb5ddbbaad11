"""From the arguments of one method to the plan that runs them."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from symloss.calls import argument_checks, reshaping
from symloss.calls.conversion import is_on_gpu
from symloss.calls.float32_range import NeedsFloat64, call_in_float64, underflows, widened
from symloss.errors import InputError
from symloss.ir.formula import Formula
from symloss.ir.graph import Type
from symloss.ir.methods import Method
from symloss.ir.signature import IGNORED_LABEL, Signature
from symloss.system.cache import BUILDING
from symloss.system.float_mode import default_float_mode

if TYPE_CHECKING:
    from symloss.backends.cpu import Plan
    from symloss.backends.versions import Versions

_MAX_PLANS = 512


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

    def reshaped(self, groups: Any, *arguments: Any) -> Any:
        """A call with `groups`, which may be None, or with a learned vector."""
        run = functools.partial(
            reshaping.with_learned_vectors, self.signature, self.method, self._run
        )
        if groups is None:
            return run(*arguments)
        return reshaping.in_groups(
            self.signature, self.method, run, self.total_weight, groups, *arguments
        )

    def _run(self, *arguments: Any) -> Any:
        try:
            return self.dispatch(self.plans, self.prepare, *arguments)
        except NeedsFloat64:
            return self.in_float64(*arguments)

    @default_float_mode()
    def total_weight(self, *arguments: Any) -> float:
        """What the mean of a call with these arguments divides by."""
        *given, _, weight, n_threads, _ = reshaping.with_views(
            self.signature, self.method, arguments
        )
        flat = (*given, "mean", weight, n_threads, None)
        converted = argument_checks.convert(self.signature, self.method, flat)
        try:
            return self._total_weight(converted)
        except NeedsFloat64:
            return self._total_weight(widened(converted))

    def _total_weight(self, converted: Sequence[Any]) -> float:
        from symloss.backends import cpu

        call = argument_checks.Call.of(self.signature, self.method, converted)
        with BUILDING:
            versions = self.versions(call.type)
            if versions.choose(call).divides_by_count(call):
                return float(math.prod(call.samples))
            plan = cpu.Plan(cpu.entry_points(), versions, call, len(converted))
        return (_refuse if _has_tiny_parameter(plan, converted) else plan.total_weight)(*converted)

    def _versions(self, type: Type) -> Versions:
        from symloss.backends.versions import Versions

        return Versions(self._formula_for(self.method, type), self.method, type)

    def _prepare(self, *arguments: Any) -> Any:
        # Arrays on another device never match a plan, so this is where their backend takes over.
        if any(map(is_on_gpu, arguments)):
            from symloss.runtime import cuda

            return cuda.call(self.signature, self.method, self.versions, arguments)
        converted = argument_checks.convert(self.signature, self.method, arguments)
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
        from symloss.backends import cpu

        call = argument_checks.Call.of(self.signature, self.method, converted)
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
