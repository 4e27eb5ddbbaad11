"""A plan runs every call that has one layout: the same shapes, strides, dtypes and host values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.device_arguments import Checked, check_writable, extent
from symloss.backends.cuda.launch_order import LaunchOrder
from symloss.backends.cuda.row_passes import require_supported
from symloss.backends.cuda.source import SKIP_FLAG
from symloss.backends.cuda.utilities import range_tester
from symloss.backends.versions import Versions
from symloss.ir.graph import Type


class Plan:
    """A plan keeps none of a call's arrays. Results and scratch come from their allocator.

    Float64 weights or scalars beside float32 data may be beyond the range of float32, and the host
    cannot see that without waiting. Such a plan queues a test that sets a flag, and a pipeline for
    each dtype. The kernels of one of the two then return at once.
    """

    def __init__(
        self, channel: Channel, versions: Callable[[Type], Versions], checked: Checked
    ) -> None:
        self.device, self.checked, self.positions = channel.device, checked, checked.positions
        self.lead = min(self.positions.values())
        libraries = {self.positions[name]: x.library for name, x in checked.layouts.items()}
        self.library = libraries.pop(self.lead)
        # The arrays that may belong on another stream than the first one does.
        self.foreign = {i: x for i, x in libraries.items() if x != self.library or x.has_streams}
        self.extents = {self.positions[name]: extent(x) for name, x in checked.layouts.items()}
        parameters = {x.name for x in checked.call.signature.parameters}
        # A parameter that is too large for float32 is an error, as on the CPU.
        self.range_tests = {
            name: range_tester(channel, checked.layouts[name], name not in parameters)
            for name in checked.narrowed_on_device
        }
        variants = [checked, checked.in_float64()] if self.range_tests else [checked]
        chosen = [versions(x.call.type).choose(x.call) for x in variants]
        require_supported(chosen[0].program)
        self.pipelines = [LaunchOrder(channel, *x) for x in zip(chosen, variants, strict=True)]
        self.results = self.pipelines[0].placement.results
        self.outs = [x.position for x in self.results if x.position is not None]

    def __call__(self, arguments: Sequence[Any], addresses: Mapping[int, int]) -> Any:
        if self.outs and self._may_overlap(addresses):
            check_writable(self.checked, addresses)
        lead, device, call = arguments[self.lead], self.device, self.checked.call
        values = {name: addresses[position] for name, position in self.positions.items()}
        results, dtype = [], self.checked.result_dtype
        for name, _, shape, strides, position in self.results:
            if position is None:
                array, values[name] = self.library.empty(lead, shape, strides, dtype)
            results.append(array if position is None else arguments[position])
        channel = Channel(device, self.library, lead)
        with device:
            if self.foreign:
                others = {x.stream(arguments[i]) for i, x in self.foreign.items()}
                with device.joined(channel.stream, others - {channel.stream}):
                    self._run(channel, values)
            else:
                self._run(channel, values)
        return call.method.pack(results, len(call.signature.wrt))

    def _may_overlap(self, addresses: Mapping[int, int]) -> bool:
        """Whether the byte range of an `out` meets another array's. NumPy then decides exactly."""
        spans = {i: (addresses[i] + x, addresses[i] + y) for i, (x, y) in self.extents.items()}
        for out in self.outs:
            start, stop = spans.pop(out)
            for low, high in spans.values():
                if low < stop and start < high:
                    return True
        return False

    def _run(self, channel: Channel, values: dict[str, Any]) -> None:
        if self.range_tests:
            flag = values[SKIP_FLAG] = channel.allocate(8)
            self.device.clear(channel.stream, flag, 8)
            for name, test in self.range_tests.items():
                test(channel.stream, values[name], flag)
        for pipeline in self.pipelines:
            pipeline.run(channel, values.copy())
