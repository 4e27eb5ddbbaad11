"""The launches of a call in one working dtype. They wait only where a formula has guards."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symloss.backends.cuda import launches
from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.device_arguments import Checked
from symloss.backends.cuda.driver import Launch
from symloss.backends.cuda.elements import FLOAT64, INT64
from symloss.backends.cuda.finish import DIVISOR, MEAN_SCALES, TERM_SCALE
from symloss.backends.cuda.launches import Stage
from symloss.backends.cuda.mailbox import MAILBOX, deliver
from symloss.backends.cuda.partial_sums import PARTIAL_SUMS, partial_bytes
from symloss.backends.cuda.placing import CallLayout
from symloss.backends.cuda.source import SKIP_IF
from symloss.backends.cuda.sweep import FLAGGED, ROOM
from symloss.backends.versions import Version
from symloss.errors import InputError
from symloss.ir.graph import Type
from symloss.passes.program import DERIVATIVE_SCALE, PRESCALE, VALUE_SCALE
from symloss.passes.scaling import Scales, mean_scales
from symloss.system.cache import BUILDING

# The usual length of the list of flagged samples. A call that flags more takes a second sweep.
_USUAL_ROOM = 255
# A CUDA graph reads a pipeline's host data each time that it is replayed, so these live on.
_CAPTURED: set[LaunchOrder] = set()


class LaunchOrder:
    def __init__(self, channel: Channel, version: Version, checked: Checked) -> None:
        self.device, self.version, self.call = channel.device, version, checked.call
        self.placement = placement = CallLayout(checked)
        self.may_flag, self.has_wide = version.program.may_flag, False
        self.numbers, limits = self._numbers(), self.device.limits
        denominator: list[Stage] = []
        sizes = {PARTIAL_SUMS: 8}
        if self.call.reduction == "mean" and not version.divides_by_count(self.call):
            denominator = launches.denominator_stages(version, placement, limits)
            sizes = dict.fromkeys(MEAN_SCALES, 8)
            sizes[PARTIAL_SUMS] = denominator[0].blocks * partial_bytes(2)
            for name in MEAN_SCALES:
                placement.place(name, FLOAT64)
        sweep = launches.sweep_stage(version, placement, limits, wide=False)
        self.finish_stage = launches.finish_stage(placement, limits, sweep.blocks, checked.layouts)
        *self.denominator, self.sweep, self.finish = self._launchers(
            channel, [*denominator, sweep, self.finish_stage]
        )
        sums = sum(x.is_sum for x in placement.results)
        sizes[PARTIAL_SUMS] = max(sizes[PARTIAL_SUMS], sweep.blocks * partial_bytes(sums))
        sizes |= {FLAGGED: 8 + 8 * _USUAL_ROOM} if self.may_flag else {}
        self._lay_out_scratch(checked.hosted, sizes)

    def _numbers(self) -> dict[str, Any]:
        call, count = self.call, math.prod(self.call.samples)
        scales, divisor, term_scale = Scales(), 1.0, 1.0
        if call.reduction == "mean":
            scales, divisor = mean_scales(count, 1.0, count, call.type)
            # The terms of a mean are scaled so that their sum overflows only if the mean does.
            term_scale = 0.5 ** (count.bit_length() + 1)
        return {
            **call.numbers,
            **launches.sizes(count, call.columns, call.ignored),
            **{PRESCALE: 1.0, DERIVATIVE_SCALE: scales.derivative, DIVISOR: divisor},
            **{VALUE_SCALE: term_scale, TERM_SCALE: term_scale},
            **{MAILBOX: self.device.mailbox_address, ROOM: _USUAL_ROOM},
            # Where a plan has a pipeline for each dtype, its flag is 1 if float32 will not do.
            SKIP_IF: int(call.type is Type.FLOAT32),
        }

    def _launchers(self, channel: Channel, planned: Sequence[Stage]) -> list[Launch]:
        def check() -> None:
            from symloss.backends.cuda.selfcheck import check_stages

            check_stages(channel.temporary(), self.version, self.placement, planned)

        def launcher(stage: Stage) -> Launch:
            launch, fixed = (
                self.device.launcher(stage.code, stage.blocks),
                self.numbers | stage.values,
            )
            return lambda stream, values: launch(stream, fixed | values)

        channel.load([x.code for x in planned], check)
        return list(map(launcher, planned))

    def _lay_out_scratch(self, hosted: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> None:
        """Scratch memory starts with a copy of the inputs that are on the host."""
        self.offsets, self.upload = {}, b""
        for name, array in hosted.items():
            self.offsets[name] = len(self.upload)
            self.upload += self.placement.arrays[name].element.encode(array)
            self.upload += bytes(-len(self.upload) % 16)
        free = len(self.upload)
        for name, size in sizes.items():
            self.offsets[name], free = free, free + size
        self.scratch_bytes = free

    def run(self, channel: Channel, values: dict[str, Any]) -> None:
        """`values` has the addresses of the call's arrays. More are added to it."""
        stream, scratch = channel.stream, channel.allocate(self.scratch_bytes)
        for name, offset in self.offsets.items():
            values[name] = scratch + offset
        if (self.may_flag or self.upload) and self.device.is_capturing(stream):
            self._allow_capture()
        if self.upload:
            self.device.upload(stream, scratch, self.upload)
        for launch in self.denominator:
            launch(stream, values)
        if self.may_flag:
            self._run_and_recompute(channel, values)
        else:
            self.sweep(stream, values)
            self.finish(stream, values)

    def _allow_capture(self) -> None:
        if self.may_flag:
            raise InputError(
                f"{self.call.method.name} of {self.call.signature.name} waits to see whether any "
                "sample needs more precision, so it cannot be captured in a CUDA graph"
            )
        _CAPTURED.add(self)

    def _run_and_recompute(self, channel: Channel, values: dict[str, Any]) -> None:
        """The sweep that includes twice the precision is compiled when a sample first needs it."""
        device, stream = self.device, channel.stream

        def count_flagged() -> int:
            device.clear(stream, values[FLAGGED], 8)
            self.sweep(stream, values)
            self.finish(stream, values)
            (count,) = channel.get(INT64, values[FLAGGED], 1)
            deliver(device.mailbox)
            return int(count)

        had_wide = self.has_wide
        count = count_flagged()
        if count and not had_wide:
            with BUILDING:
                wide = launches.sweep_stage(self.version, self.placement, device.limits, wide=True)
                self.sweep, _ = self._launchers(channel, [wide, self.finish_stage])
                self.has_wide = True
            count = count_flagged()
        if count > _USUAL_ROOM:
            values |= {FLAGGED: channel.allocate(8 + 8 * count), ROOM: count}
            count_flagged()
        if count:
            from symloss.backends.cuda.host_recompute import recompute

            samples = np.sort(channel.get(INT64, values[FLAGGED] + 8, count))
            sums = recompute(self.version, self.placement, channel, self.numbers | values, samples)
            self.finish(stream, values | sums)
