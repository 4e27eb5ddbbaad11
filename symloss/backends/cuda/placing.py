"""Where a call's inputs and results lie: the strides of each, and the order of the samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from symloss.backends.cuda.device_arguments import Checked, result_name
from symloss.backends.cuda.elements import ELEMENTS, ElementType
from symloss.backends.cuda.operands import Axes, Placed
from symloss.backends.strides import axis_order, merged_axes, packed_strides
from symloss.ir.signature import Array, Parameter


class ResultArray(NamedTuple):
    name: str
    # Whether the samples' results are added up.
    is_sum: bool
    shape: tuple[int, ...]
    # In elements. They are used where the result has to be allocated.
    strides: tuple[int, ...]
    # The result's place among the arguments, if it is given as `out`.
    position: int | None


class CallLayout:
    """Results are laid out like the first differentiated array, which also orders the samples."""

    def __init__(self, checked: Checked) -> None:
        self.call = call = checked.call
        self._checked = checked
        signature = call.signature
        declared: list[Array | Parameter] = [*call.method.arrays(signature), *signature.parameters]
        self._rows = {x.name for x in declared if x.vector}
        self._order = self._axis_order()
        self.arrays: dict[str, Placed] = {}
        for name, array in checked.hosted.items():
            element = ELEMENTS[array.dtype.name]
            self.place(name, element, [element.size] * array.ndim)
        self.results = self._results()
        for name, layout in checked.layouts.items():
            self.place(name, layout.element(name), layout.strides, layout.misalignment)

    def place(
        self, name: str, element: ElementType, strides: Sequence[int] = (), misalignment: int = 0
    ) -> None:
        steps, column_step = list(strides), None
        if name in self._rows:
            column_step = steps.pop() if steps else 0
            column_step = element.size if self.call.columns == 1 else column_step
        steps = steps or [0] * len(self.call.samples)
        self.arrays[name] = Placed(name, element, tuple(steps), column_step, misalignment)

    def axes(self, names: Sequence[str]) -> Axes:
        """The samples in the order of memory, with axes merged, as a sweep counts them."""
        order = [axis for axis in self._order if axis < len(self.call.samples)]
        arrays = [x for name, x in self.arrays.items() if name in names]
        if (count := math.prod(self.call.samples)) > 1:
            steps = [x.sample_steps for x in arrays]
            return Axes.of(merged_axes(self.call.samples, steps, order), arrays)
        # With one sample or none any step is right, and the usual one needs no special code.
        steps = [(0,) if x.column_step is not None else (x.element.size,) for x in arrays]
        pairs = zip(arrays, steps, strict=True)
        return Axes((count,), {x.name: x._replace(sample_steps=step) for x, step in pairs})

    def c_order(self) -> Axes:
        """The samples in C order, as error messages count them."""
        shape = self.call.samples
        lengths = {axis: max(shape[axis], 1) for axis in axis_order(len(shape), "C")}
        return Axes.of(lengths, list(self.arrays.values()))

    def _axis_order(self) -> list[int]:
        """The axes, the fastest first. That of the columns, if any, has the highest number."""
        call, layouts = self.call, self._checked.layouts
        rank = len(call.samples) + call.signature.has_rows
        names = (*call.signature.wrt, *(x.name for x in call.signature.arrays))
        full = (layouts[x].strides for x in names if x in layouts and len(layouts[x].shape) == rank)
        strides = next(full, (0,) * rank)
        return sorted(range(rank), key=lambda axis: (abs(strides[axis]) or math.inf, -axis))

    def _results(self) -> list[ResultArray]:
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

    def _result(self, name: str, shape: tuple[int, ...], is_sum: bool) -> ResultArray:
        strides = packed_strides(shape, 1, [axis for axis in self._order if axis < len(shape)])
        element = ELEMENTS[self._checked.result_dtype.name]
        self.place(name, element, [x * element.size for x in strides])
        return ResultArray(name, is_sum, shape, strides, self._checked.positions.get(name))
