"""The input contract for device arrays: the CPU's own checks, on stand-ins without data."""

from __future__ import annotations

import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symloss.errors import InputError, InputTypeError
from symloss.runtime import intake
from symloss.runtime.cuda.arrays import Layout
from symloss.runtime.methods import Method
from symloss.runtime.signature import IGNORED_LABEL, Array, Parameter, Signature
from symloss.runtime.validation import WEIGHT, contains

FACTOR = "[factor]"


class Given(NamedTuple):
    """The arguments as `argument_names` lists them, then `out`. Those on a GPU are described."""

    arguments: Sequence[Any]
    addresses: Mapping[int, int]
    layouts: Mapping[int, Layout]


class Admitted(NamedTuple):
    # Its device arrays are stand-ins, and include any parameter that is a 0-d device array.
    call: intake.Call
    device: int
    # By name, for the arrays on the device.
    positions: dict[str, int]
    layouts: dict[str, Layout]
    # Scalars and vector parameters that are on the host.
    hosted: dict[str, np.ndarray]


def result_name(index: int) -> str:
    return f"[result {index}]"


@functools.cache
def argument_names(signature: Signature, method: Method) -> tuple[str, ...]:
    declared: list[Array | Parameter] = [*method.arrays(signature), *signature.parameters]
    return *(x.name for x in declared), "reduction", WEIGHT.name, "n_threads", FACTOR


def admit(signature: Signature, method: Method, given: Given) -> Admitted:
    names = argument_names(signature, method)
    shown = [*names, *["out"] * (len(given.arguments) - len(names))]
    parameters = {x.name: x for x in signature.parameters}
    stand_ins = list(given.arguments)
    for position, layout in given.layouts.items():
        name = shown[position]
        dtype = layout.element(name).dtype
        is_number = name in parameters and not layout.shape
        value = _example(parameters[name]) if is_number else np.zeros((), dtype)
        stand_ins[position] = np.broadcast_to(value, layout.shape)
    device = _device(given, shown)
    *inputs, _ = stand_ins[: len(names)]
    out = tuple(stand_ins[len(names) :]) or None
    call = intake.Call.of(signature, method, intake.convert(signature, method, [*inputs, out]))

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
    for name in hosted.keys() & parameters.keys():
        hosted[name] = intake.checked_parameter(parameters[name], hosted[name], call.dtype)
    layouts = {name: given.layouts[position] for name, position in positions.items()}
    admitted = Admitted(call, device, positions, layouts, hosted)
    check_writable(admitted, given.addresses)
    return admitted


def _example(parameter: Parameter) -> float:
    """A value in the domain, to stand for one that only the device can check."""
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


def extent(layout: Layout) -> tuple[int, int]:
    """The first byte of an array and the one after its last, counted from its address."""
    reaches = [
        step * (length - 1) for step, length in zip(layout.strides, layout.shape, strict=True)
    ]
    low, high = (sum(pick(x, 0) for x in reaches) for pick in (min, max))
    return low, high + layout.element("").size


def check_writable(admitted: Admitted, addresses: Mapping[int, int]) -> None:
    """NumPy decides overlaps by addresses alone, so it can be asked about a device's memory."""
    results = {result_name(i) for i in range(len(admitted.call.out))}
    views = {
        name: _view(addresses[admitted.positions[name]], layout)
        for name, layout in admitted.layouts.items()
        if all(layout.shape)
    }
    try:
        intake.check_writable([views.pop(name) for name in results & views.keys()], views)
    except InputError as error:
        # A debugger that printed a view, in this frame or in the traceback, would crash.
        views.clear()
        raise error.with_traceback(None) from None


def _view(address: int, layout: Layout) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (address, not layout.is_writable),
        "typestr": f"|V{layout.element('').size}",
        "shape": layout.shape,
        "strides": layout.strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
