"""Where a call's inputs and results lie: the strides of each, and the order of the samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symloss.runtime.cuda.admission import Admitted, result_name
from symloss.runtime.cuda.arrays import packed_strides
from symloss.runtime.cuda.elements import ELEMENTS, Element
from symloss.runtime.cuda.operands import Axes, Placed
from symloss.runtime.signature import Array, Parameter


class Result(NamedTuple):
    name: str
    # Whether the samples' results are added up.
    is_sum: bool
    shape: tuple[int, ...]
    # In elements, for where it has to be allocated.
    strides: tuple[int, ...]
    # Where it is among the arguments, if it is given as `out`.
    position: int | None


class Placement:
    """Results are laid out like the first differentiated array, which also orders the samples."""

    def __init__(self, admitted: Admitted) -> None:
        self.call = call = admitted.call
        self._admitted = admitted
        signature = call.signature
        declared: list[Array | Parameter] = [*call.method.arrays(signature), *signature.parameters]
        self._rows = {x.name for x in declared if x.vector}
        self._order = self._axis_order()
        self.arrays: dict[str, Placed] = {}
        for name, array in admitted.hosted.items():
            element = ELEMENTS[array.dtype.name]
            self.place(name, element, [element.size] * array.ndim)
        self.results = self._results()
        for name, layout in admitted.layouts.items():
            self.place(name, layout.element(name), layout.strides, layout.misalignment)

    def place(
        self, name: str, element: Element, strides: Sequence[int] = (), misalignment: int = 0
    ) -> None:
        steps, column_step = list(strides), None
        if name in self._rows:
            column_step = steps.pop() if steps else 0
            column_step = element.size if self.call.columns == 1 else column_step
        steps = steps or [0] * len(self.call.samples)
        self.arrays[name] = Placed(name, element, tuple(steps), column_step, misalignment)

    def axes(self, names: Sequence[str]) -> Axes:
        """For a sweep, which runs through memory in order."""
        order = [axis for axis in self._order if axis < len(self.call.samples)]
        arrays = [x for name, x in self.arrays.items() if name in names]
        return Axes.of(self.call.samples, arrays, order).merged()

    def c_order(self) -> Axes:
        """For messages, which give the first offender's index."""
        lengths = [max(length, 1) for length in self.call.samples]
        return Axes.of(lengths, list(self.arrays.values()), range(len(lengths))[::-1])

    def _axis_order(self) -> list[int]:
        """The axes, the fastest first. That of the columns, if any, has the highest number."""
        call, layouts = self.call, self._admitted.layouts
        rank = len(call.samples) + call.signature.has_rows
        names = (*call.signature.wrt, *(x.name for x in call.signature.arrays))
        full = (layouts[x].strides for x in names if x in layouts and len(layouts[x].shape) == rank)
        strides = next(full, (0,) * rank)
        return sorted(range(rank), key=lambda axis: (abs(strides[axis]) or math.inf, -axis))

    def _results(self) -> list[Result]:
        """The value, where there is one, and the derivatives."""
        call, results = self.call, []
        if call.keeps_values:
            results.append(self._result(result_name(0), call.samples, is_sum=False))
        elif call.method.has_value:
            results.append(self._result("[total]", (), is_sum=True))
        arrays = call.method.differentiated(call.signature)
        for index, array in enumerate(arrays, start=int(call.keeps_values)):
            name, shape = result_name(index), call.result_shapes[index]
            if array.vector:
                self._rows.add(name)
            results.append(self._result(name, shape, is_sum=call.is_shared(array)))
        return results

    def _result(self, name: str, shape: tuple[int, ...], is_sum: bool) -> Result:
        strides = packed_strides(shape, [axis for axis in self._order if axis < len(shape)])
        element = ELEMENTS[self.call.dtype.name]
        self.place(name, element, [x * element.size for x in strides])
        return Result(name, is_sum, shape, strides, self._admitted.positions.get(name))
