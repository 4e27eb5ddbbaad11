"""Plans: objects that run every call of one layout, and wait only where a formula has guards."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symloss.errors import InputError
from symloss.runtime.cache import BUILDING
from symloss.runtime.cuda import stages
from symloss.runtime.cuda.admission import Admitted, check_writable, extent
from symloss.runtime.cuda.chores import Channel
from symloss.runtime.cuda.driver import Device, Launch
from symloss.runtime.cuda.elements import FLOAT64, INT64
from symloss.runtime.cuda.finish import DIVISOR, MEAN_SCALES, SAMPLES, TERM_SCALE
from symloss.runtime.cuda.mistakes import MAILBOX, deliver
from symloss.runtime.cuda.operands import COLUMNS, COUNT, IGNORED, ROW_LENGTH
from symloss.runtime.cuda.placing import Placement
from symloss.runtime.cuda.sweep import DOUBTFUL, ROOM
from symloss.runtime.cuda.tally import TALLIES, tally_bytes
from symloss.runtime.program import DERIVATIVE_SCALE, PRESCALE, VALUE_SCALE
from symloss.runtime.scaling import Scales, mean_scales
from symloss.runtime.versions import Version

# For so many doubtful samples a call has room in its list. More take a second sweep.
_USUAL_ROOM = 255
# A graph reads a plan's host data each time that it is replayed, so these plans live on.
_CAPTURED: set[Plan] = set()


class Plan:
    """It keeps none of a call's arrays. What else a call needs comes from their allocator."""

    def __init__(self, device: Device, version: Version, admitted: Admitted) -> None:
        self.device, self.version, self.admitted = device, version, admitted
        self.call = call = admitted.call
        self.placement = placement = Placement(admitted)
        self.count, self.positions = math.prod(call.samples), admitted.positions
        self.lead = min(self.positions.values())
        libraries = {self.positions[name]: x.library for name, x in admitted.layouts.items()}
        self.library = libraries.pop(self.lead)
        # The arrays that may belong on another stream than the first one does.
        self.foreign = {i: x for i, x in libraries.items() if x != self.library or x.has_streams}
        self.extents = {self.positions[name]: extent(x) for name, x in admitted.layouts.items()}
        self.outs = [x.position for x in placement.results if x.position is not None]
        self.has_doubt = version.program.has_doubt
        self.numbers = self._numbers()
        with device:
            self._prepare_launches()

    def _prepare_launches(self) -> None:
        placement, limits, call = self.placement, self.device.limits, self.call
        self.weighing: list[Launch] = []
        sizes = {TALLIES: 8}
        if call.reduction == "mean" and not self.version.divides_by_count(call):
            weights, scales = stages.denominator_stages(self.version, placement, limits)
            self.weighing = [self._launcher(weights), self._launcher(scales)]
            sizes = {TALLIES: weights.blocks * tally_bytes(2)} | dict.fromkeys(MEAN_SCALES, 8)
            for name in MEAN_SCALES:
                placement.place(name, FLOAT64)
        sweep = stages.sweep_stage(self.version, placement, limits, wide=False)
        finish = stages.finish_stage(placement, limits, sweep.blocks, self.admitted.layouts)
        self.sweep, self.finish, self.has_wide = (
            self._launcher(sweep),
            self._launcher(finish),
            False,
        )
        sums = sum(x.is_sum for x in placement.results)
        sizes[TALLIES] = max(sizes[TALLIES], sweep.blocks * tally_bytes(sums))
        self._lay_out_scratch(sizes | ({DOUBTFUL: 8 + 8 * _USUAL_ROOM} if self.has_doubt else {}))

    def _numbers(self) -> dict[str, Any]:
        call, count = self.call, self.count
        scales, divisor = Scales(), 1.0
        # The terms of a mean are scaled so that their sum overflows only if the mean does.
        term_scale = 1.0
        if call.reduction == "mean":
            scales, divisor = mean_scales(count, 1.0, count, call.type)
            term_scale = 0.5 ** (count.bit_length() + 1)
        return {
            **call.numbers,
            **{PRESCALE: 1.0, DERIVATIVE_SCALE: scales.derivative, DIVISOR: divisor},
            **{VALUE_SCALE: term_scale, TERM_SCALE: term_scale},
            **{COUNT: count, SAMPLES: count, COLUMNS: call.columns, IGNORED: call.ignored or 0},
            **{f"{ROW_LENGTH} float{bits}": call.columns for bits in (32, 64)},
            **{MAILBOX: self.device.mailbox_address, ROOM: _USUAL_ROOM},
        }

    def _launcher(self, stage: stages.Stage) -> Launch:
        launch = self.device.launcher(stage.code, stage.blocks)
        fixed = self.numbers | stage.values
        return lambda stream, values: launch(stream, fixed | values)

    def _lay_out_scratch(self, sizes: Mapping[str, int]) -> None:
        """It starts with the inputs that are on the host."""
        self.offsets, self.upload = {}, b""
        for name, array in self.admitted.hosted.items():
            self.offsets[name] = len(self.upload)
            self.upload += self.placement.arrays[name].element.encode(array)
            self.upload += bytes(-len(self.upload) % 16)
        free = len(self.upload)
        for name, size in sizes.items():
            self.offsets[name], free = free, free + size
        self.scratch_bytes = free

    def __call__(self, arguments: Sequence[Any], addresses: Mapping[int, int]) -> Any:
        if self.outs and self._may_overlap(addresses):
            check_writable(self.admitted, addresses)
        lead, device = arguments[self.lead], self.device
        empty, stream = self.library.empty, self.library.stream(lead)
        values = {name: addresses[position] for name, position in self.positions.items()}
        results = []
        for name, _, shape, strides, position in self.placement.results:
            if position is None:
                array, values[name] = empty(lead, shape, strides, self.call.dtype)
            results.append(array if position is None else arguments[position])
        channel = Channel(device, stream, self.library, lead)
        scratch = channel.allocate(self.scratch_bytes)
        for name, offset in self.offsets.items():
            values[name] = scratch + offset
        with device:
            if self.foreign:
                others = {x.stream(arguments[i]) for i, x in self.foreign.items()} - {stream}
                with device.joined(stream, others):
                    self._run(channel, scratch, values)
            else:
                self._run(channel, scratch, values)
        return self.call.method.pack(results, len(self.call.signature.wrt))

    def _may_overlap(self, addresses: Mapping[int, int]) -> bool:
        spans = {i: (addresses[i] + x, addresses[i] + y) for i, (x, y) in self.extents.items()}
        for out in self.outs:
            start, stop = spans.pop(out)
            for low, high in spans.values():
                if low < stop and start < high:
                    return True
        return False

    def _run(self, channel: Channel, scratch: int, values: dict[str, Any]) -> None:
        stream = channel.stream
        if (self.has_doubt or self.upload) and self.device.is_capturing(stream):
            self._allow_capture()
        if self.upload:
            self.device.upload(stream, scratch, self.upload)
        for launch in self.weighing:
            launch(stream, values)
        if self.has_doubt:
            self._run_until_certain(channel, values)
        else:
            self.sweep(stream, values)
            self.finish(stream, values)

    def _allow_capture(self) -> None:
        if self.has_doubt:
            raise InputError(
                f"{self.call.method.name} of {self.call.signature.name} waits to see whether any "
                "sample needs more precision, so it cannot be captured in a CUDA graph"
            )
        _CAPTURED.add(self)

    def _run_until_certain(self, channel: Channel, values: dict[str, Any]) -> None:
        """The code for doubtful samples is compiled when a plan first meets one."""
        device, stream = self.device, channel.stream

        def doubts() -> int:
            device.clear(stream, values[DOUBTFUL], 8)
            self.sweep(stream, values)
            self.finish(stream, values)
            count = INT64.decode(device.download(stream, values[DOUBTFUL], 8))
            deliver(device.mailbox)
            return int(count[0])

        had_wide = self.has_wide
        count = doubts()
        if count and not had_wide:
            with BUILDING:
                stage = stages.sweep_stage(self.version, self.placement, device.limits, wide=True)
                self.sweep, self.has_wide = self._launcher(stage), True
            count = doubts()
        if count > _USUAL_ROOM:
            values |= {DOUBTFUL: channel.allocate(8 + 8 * count), ROOM: count}
            doubts()
        if count:
            from symloss.runtime.cuda.settling import settle

            listed = device.download(stream, values[DOUBTFUL] + 8, 8 * count)
            samples = np.sort(INT64.decode(listed))
            sums = settle(self.version, self.placement, channel, self.numbers | values, samples)
            self.finish(stream, values | sums)
