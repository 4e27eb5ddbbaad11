"""From a method's arguments to the plan that runs them, and the errors of earlier calls."""

from __future__ import annotations

import atexit
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from symloss.runtime.cache import BUILDING
from symloss.runtime.conversion import as_array
from symloss.runtime.cuda import driver
from symloss.runtime.cuda.admission import Given, admit, argument_names
from symloss.runtime.cuda.arrays import describe
from symloss.runtime.cuda.chores import rescaler
from symloss.runtime.cuda.mistakes import SITE, deliver
from symloss.runtime.cuda.plan import Plan

if TYPE_CHECKING:
    from symloss.runtime.kernel import Route

_MAX_PLANS = 512
_PLAIN = frozenset({type(None), str, int, float})
_PLANS: dict[Hashable, Plan] = {}
_DEVICES: dict[int, driver.Device] = {}


class Scaled(NamedTuple):
    """As `out=`: the derivatives go to `out`, times the 0-d device array `factor`."""

    out: Any
    factor: Any


def call(route: Route, arguments: Sequence[Any]) -> Any:
    """Run a method, some of whose arguments are on a GPU."""
    _raise_mistakes()
    *flat, out = arguments
    out, factor = out if type(out) is Scaled else (out, None)
    flat += [factor] if out is None else [factor, *_spread(out)]
    key: list[Any] = [route]
    addresses, layouts = {}, {}
    for position, x in enumerate(flat):
        if type(x) in _PLAIN:
            key += x, type(x)
        elif described := describe(x):
            addresses[position], layouts[position] = described
            key.append(described[1])
        else:
            key.append(_content(route, position, x))
    plan = _PLANS.get(tuple(key)) or _plan(tuple(key), route, Given(flat, addresses, layouts))
    return plan(flat, addresses)


def _spread(out: Any) -> list[Any]:
    return [x for part in out for x in _spread(part)] if isinstance(out, tuple) and out else [out]


def _content(route: Route, position: int, x: Any) -> Hashable:
    """What is on the host is part of the plan."""
    names = argument_names(route.formula.signature, route.method)
    array = as_array(names[position] if position < len(names) else "out", x)
    return array.dtype, array.shape, array.tobytes()


def _plan(key: Hashable, route: Route, given: Given) -> Plan:
    admitted = admit(route.formula.signature, route.method, given)
    with BUILDING:
        version = route.versions(admitted.call.type).choose(admitted.call)
        plan = Plan(_device(admitted.device), version, admitted)
    if len(_PLANS) >= _MAX_PLANS:
        _PLANS.clear()
    _PLANS[key] = plan
    return plan


def _device(ordinal: int) -> driver.Device:
    if ordinal not in _DEVICES:
        with BUILDING:
            if ordinal not in _DEVICES:
                _DEVICES[ordinal] = driver.Device(ordinal)
    return _DEVICES[ordinal]


def rescale(array: Any, factor: Any) -> None:
    """Multiply a dense float array by a 0-d one, in place. A factor of 1 touches no memory."""
    described: list[Any] = [describe(array), describe(factor)]
    (address, layout), (factor_address, factor_layout) = described
    run = rescaler(_device(layout.device or 0), layout, factor_layout)
    run(layout.library.stream(array), address, factor_address)


@atexit.register
def synchronize() -> None:
    """Wait for every GPU that a kernel has used, and raise the first mistake that one has met."""
    for device in list(_DEVICES.values()):
        with device:
            device.synchronize()
    _raise_mistakes()


def _raise_mistakes() -> None:
    for device in tuple(_DEVICES.values()):
        if device.mailbox[SITE]:
            deliver(device.mailbox)
