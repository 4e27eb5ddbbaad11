"""From a method's arguments to the plan that runs them, and the errors of earlier calls."""

import atexit
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from symloss.backends.cuda import driver
from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.device_arguments import Given, argument_names, check_arguments
from symloss.backends.cuda.device_arrays import describe
from symloss.backends.cuda.mailbox import SITE, deliver
from symloss.backends.cuda.plan import Plan
from symloss.backends.cuda.utilities import rescaler
from symloss.backends.versions import Versions
from symloss.calls.argument_checks import flattened
from symloss.calls.conversion import as_array
from symloss.ir.graph import Type
from symloss.ir.methods import Method
from symloss.ir.signature import Signature
from symloss.system.cache import BUILDING

_MAX_PLANS = 512
_PLAIN = frozenset({type(None), str, int, float})
_PLANS: dict[Hashable, Callable[..., Any]] = {}
_DEVICES: dict[int, driver.Device] = {}


class Scaled(NamedTuple):
    """As `out=`: the derivatives go to `out`, times the 0-d device array `factor`."""

    out: Any
    factor: Any


def call(
    signature: Signature,
    method: Method,
    versions: Callable[[Type], Versions],
    arguments: Sequence[Any],
) -> Any:
    """Run a method, some of whose arguments are on a GPU. `versions` identifies its formula."""
    _raise_pending()
    *flat, out = arguments
    out, factor = out if type(out) is Scaled else (out, None)
    flat += [factor] if out is None else [factor, *flattened(out)]
    key: list[Any] = [versions]
    addresses, layouts = {}, {}
    for position, x in enumerate(flat):
        if type(x) in _PLAIN:
            key += x, type(x)
        elif described := describe(x):
            addresses[position], layouts[position] = described
            key.append(described[1])
        else:
            # A plan holds a copy of the arrays that are on the host.
            names = argument_names(signature, method)
            array = as_array(names[position] if position < len(names) else "out", x)
            key += array.dtype, array.shape, array.tobytes()
    plan = _PLANS.get(tuple(key))
    if plan is None:
        checked = check_arguments(signature, method, Given(flat, addresses, layouts))
        lead = min(layouts)
        with BUILDING, (device := _device(checked.device)):
            plan = Plan(Channel(device, layouts[lead].library, flat[lead]), versions, checked)
        _remember(tuple(key), plan)
    return plan(flat, addresses)


def _remember(key: Hashable, plan: Callable[..., Any]) -> None:
    if len(_PLANS) >= _MAX_PLANS:
        _PLANS.clear()
    _PLANS[key] = plan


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
    run, library = _PLANS.get((layout, factor_layout)), layout.library
    with (device := _device(layout.device or 0)):
        if run is None:
            run = rescaler(Channel(device, library, array), layout, factor_layout)
            _remember((layout, factor_layout), run)
        run(library.stream(array), address, factor_address)


@atexit.register
def synchronize() -> None:
    """Wait for every GPU that a kernel has used, and raise the first error that one has found."""
    for device in list(_DEVICES.values()):
        with device:
            device.synchronize()
    _raise_pending()


def _raise_pending() -> None:
    for device in tuple(_DEVICES.values()):
        if device.mailbox[SITE]:
            deliver(device.mailbox)
