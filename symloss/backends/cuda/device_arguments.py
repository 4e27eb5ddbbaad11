"""Argument checks for device arrays: the CPU's own, run on NumPy stand-ins that hold no data."""

import functools
import types
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symloss.backends.cuda.device_arrays import ArrayLayout
from symloss.calls import argument_checks
from symloss.calls.float32_range import overflows, underflows
from symloss.errors import InputError, InputTypeError
from symloss.ir.methods import Method
from symloss.ir.signature import IGNORED_LABEL, LABEL, Array, Parameter, Signature
from symloss.passes.validation import WEIGHT, contains

# The key of the number that `Scaled` multiplies the derivatives by.
FACTOR = "[factor]"


class Given(NamedTuple):
    """The arguments as `argument_names` lists them, then `out`. Those on a GPU are described."""

    arguments: Sequence[Any]
    addresses: Mapping[int, int]
    layouts: Mapping[int, ArrayLayout]


class Checked(NamedTuple):
    # Device arrays appear in `call.arrays` as stand-ins. So does a scalar parameter on the device.
    call: argument_checks.Call
    device: int
    # For each array on the device, by name: its place among the arguments, and its layout.
    positions: dict[str, int]
    layouts: dict[str, ArrayLayout]
    # The scalars and parameters that are on the host, not yet rounded to the working dtype.
    unrounded: dict[str, Any]
    # Results are float32 even where a call on float32 data has to compute in float64.
    result_dtype: np.dtype

    @property
    def hosted(self) -> dict[str, np.ndarray]:
        """The arrays that are on the host, which each call copies to the device."""
        arrays = {name: x for name, x in self.unrounded.items() if name in self.call.arrays}
        for x in (x for x in self.call.signature.parameters if x.name in arrays):
            arrays[x.name] = argument_checks.checked_parameter(x, arrays[x.name], self.call.dtype)
        return arrays

    @property
    def narrowed_on_device(self) -> list[str]:
        """The float64 inputs on the device that the call rounds to float32."""
        names = (name for name, x in self.layouts.items() if x.type_name == "float64")
        return [name for name in names if self.is_narrowed(name)]

    def is_narrowed(self, name: str) -> bool:
        labels = (x.name for x in self.call.signature.arrays if x.domain == LABEL)
        return self.call.dtype == np.float32 and name not in (FACTOR, *labels)

    def in_float64(self) -> Checked:
        numbers = {name: float(self.unrounded[name]) for name in self.call.numbers}
        return self._replace(call=replace(self.call, dtype=np.dtype(np.float64), numbers=numbers))


def result_name(index: int) -> str:
    return f"[result {index}]"


@functools.cache
def argument_names(signature: Signature, method: Method) -> tuple[str, ...]:
    declared: list[Array | Parameter] = [*method.arrays(signature), *signature.parameters]
    return *(x.name for x in declared), "reduction", WEIGHT.name, "n_threads", FACTOR


def check_arguments(signature: Signature, method: Method, given: Given) -> Checked:
    names = argument_names(signature, method)
    shown = [*names, *["out"] * (len(given.arguments) - len(names))]
    parameters = {x.name: x for x in signature.parameters}
    stand_ins = list(given.arguments)
    for position, layout in given.layouts.items():
        name = shown[position]
        dtype = layout.element(name).dtype
        is_number = name in parameters and not layout.shape
        value = example(parameters[name]) if is_number else np.zeros((), dtype)
        stand_ins[position] = np.broadcast_to(value, layout.shape)
    device = _device(given, shown)
    *inputs, _ = stand_ins[: len(names)]
    out = tuple(stand_ins[len(names) :]) or None
    converted = argument_checks.convert(signature, method, [*inputs, out])
    call = argument_checks.Call.of(signature, method, converted)

    results = [result_name(i) for i, array in enumerate(call.out) if array is not None]
    positions = {[*names, *results][position]: position for position in given.layouts}
    for name in parameters.keys() & positions.keys() & call.numbers.keys():
        call.arrays[name] = np.asarray(call.numbers.pop(name))
    hosted = {name: x for name, x in call.arrays.items() if name not in positions}
    strays = [name for name, x in hosted.items() if x.ndim and name not in parameters]
    if strays := strays + ["out" for name in results if name not in positions]:
        raise InputTypeError(
            f"`{strays[0]}` is on the host, but `{shown[min(given.layouts)]}` is on cuda:{device}: "
            "move them to one device"
        )
    layouts = {name: given.layouts[position] for name, position in positions.items()}
    for name in call.numbers:
        number = converted[names.index(name)]
        hosted[name] = parameters[name].default if number is None else number
    checked = Checked(call, device, positions, layouts, hosted, call.dtype)
    check_writable(checked, given.addresses)
    # Parameters must be valid in float32 too, as on the CPU: `hosted` tests them.
    names_on_host = [*checked.hosted, *call.numbers]
    narrowed = (np.asarray(hosted[x], float) for x in names_on_host if checked.is_narrowed(x))
    is_lost = any(np.any(underflows(x) | overflows(x)) for x in narrowed)
    return checked.in_float64() if is_lost else checked


def example(parameter: Parameter) -> float:
    """A value in a parameter's domain, to stand for one that only the device can check."""
    domain = parameter.domain
    if domain == IGNORED_LABEL:
        raise InputTypeError(f"`{parameter.name}` takes {domain.rule}, not an array on a GPU")
    guesses = (1, domain.low, domain.low + 1, domain.high - 1, (domain.low + domain.high) / 2)
    return next(x for x in guesses if contains(domain, x))


def _device(given: Given, names: Sequence[str]) -> int:
    known = [(names[i], x.device) for i, x in given.layouts.items() if x.device is not None]
    for name, device in known[1:]:
        if device != known[0][1]:
            raise InputError(
                f"`{name}` is on cuda:{device}, but `{known[0][0]}` is on cuda:{known[0][1]}: "
                "move them to one device"
            )
    return known[0][1] if known else 0


def extent(layout: ArrayLayout) -> tuple[int, int]:
    """The first byte of an array and the one after its last, counted from its address."""
    reaches = [
        step * (length - 1) for step, length in zip(layout.strides, layout.shape, strict=True)
    ]
    low, high = (sum(pick(x, 0) for x in reaches) for pick in (min, max))
    return low, high + layout.element("").size


def check_writable(checked: Checked, addresses: Mapping[int, int]) -> None:
    """NumPy decides overlaps by addresses alone, so it can be asked about a device's memory."""
    results = {result_name(i) for i in range(len(checked.call.out))}
    views = {
        name: _view(addresses[checked.positions[name]], layout)
        for name, layout in checked.layouts.items()
        if all(layout.shape)
    }
    try:
        argument_checks.check_writable([views.pop(name) for name in results & views.keys()], views)
    except InputError as error:
        # A debugger that printed a view, in this frame or in the traceback, would crash.
        views.clear()
        raise error.with_traceback(None) from None


def _view(address: int, layout: ArrayLayout) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (address, not layout.is_writable),
        "typestr": f"|V{layout.element('').size}",
        "shape": layout.shape,
        "strides": layout.strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
