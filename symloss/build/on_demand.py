"""The kernel of a decorated definition: a call builds only the outputs and the dtype it needs."""

import functools
from collections.abc import Callable
from typing import Any

from symloss.build.build_cache import build_cached, build_key, build_part_cached
from symloss.build.pipeline import Built, Pipeline, Progress
from symloss.derive.lowering.expressions import signature_of
from symloss.ir.formula import Formula
from symloss.ir.graph import Type
from symloss.ir.methods import METHODS, Method
from symloss.language.definition import Definition
from symloss.runtime.dispatch import Route
from symloss.runtime.kernel import Kernel
from symloss.system import progress
from symloss.system.cache import BUILDING


class OnDemandKernel(Kernel):
    def __init__(self, definition: Definition) -> None:
        self._pipeline = Pipeline(definition)
        self._parts: dict[tuple[tuple[str, ...], Type], Built] = {}
        signature = signature_of(definition)
        routes = {x.name: Route(signature, x, self._part) for x in METHODS.values()}
        self._bind(signature, routes, definition.doc)

    def formula_for(self, method: Method) -> Formula:
        narrow, wide = (self._part(method, type) for type in (Type.FLOAT32, Type.FLOAT64))
        return wide if narrow.nodes == wide.nodes else self.formula

    def float64_formula(self) -> Formula:
        return self._part(METHODS["value"], Type.FLOAT64)

    def _part(self, method: Method, type: Type) -> Formula:
        # One build serves the value, the gradient and both.
        is_first_order = set(method.outputs) <= set(METHODS["value_and_grad"].outputs)
        part = METHODS["value_and_grad"].outputs if is_first_order else method.outputs, type
        with BUILDING:
            if part not in self._parts:
                self._parts[part] = self._shown(
                    functools.partial(build_part_cached, self._pipeline, *part)
                )
            return self._parts[part].kernel.formula

    @functools.cached_property
    def built(self) -> Built:
        """All outputs in both dtypes, checked as compiled kernels."""
        with BUILDING:
            return self._shown(functools.partial(build_cached, self._pipeline.definition))

    @property
    def formula(self) -> Formula:  # type: ignore[override]
        return self.built.kernel.formula

    @property
    def fingerprint(self) -> str:
        return build_key(self._pipeline.definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.built.kernel.__reduce__()

    def _shown(self, run: Callable[[Progress], Built]) -> Built:
        with progress.stages(f"building {self.__name__}") as show:
            return run(lambda stage: show(f"building {self.__name__}: {stage}"))
