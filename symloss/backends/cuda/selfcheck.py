"""Newly compiled kernels, launched on drawn samples and compared with the interpreter.

The samples have the dtypes and the kind of strides that the kernels were compiled for. Results must
have the interpreter's bits, but for sums over samples, which may differ by float64's rounding.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symloss.backends.cuda import launches
from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.device_arguments import FACTOR, example
from symloss.backends.cuda.elements import FLOAT64, INT64, ElementType
from symloss.backends.cuda.finish import DIVISOR, MEAN_SCALES, TERM_SCALE
from symloss.backends.cuda.launches import ALL_WIDE, Stage
from symloss.backends.cuda.mailbox import MAILBOX, MAILBOX_WORDS, SITE
from symloss.backends.cuda.operands import Axes, Placed, Spacing
from symloss.backends.cuda.partial_sums import BLOCKS, PARTIAL_SUMS, partial_bytes
from symloss.backends.cuda.placing import CallLayout
from symloss.backends.cuda.reduction_order import fold_in_team
from symloss.backends.cuda.row_passes import RUN
from symloss.backends.cuda.sweep import FLAGGED, ROOM, Sweep
from symloss.backends.selfcheck.expected import Expected, expected, require_same
from symloss.backends.selfcheck.samples import SIZES, Samples, draw
from symloss.backends.versions import Version
from symloss.errors import SelfCheckError
from symloss.ir.signature import IGNORED_LABEL, LABEL
from symloss.passes.program import DERIVATIVE_SCALE, PRESCALE, VALUE_SCALE, Program
from symloss.passes.scaling import Scales
from symloss.passes.schedule import schedule
from symloss.passes.validation import WEIGHT, contains

# Long rows get fewer samples, so that the interpreter stays quick.
_MOST_SAMPLES, _ELEMENTS = 64, 1 << 15
_IGNORED_LABEL, _DIVISOR, _FACTOR = 2, 3.0, 5.0


def check_stages(
    channel: Channel, version: Version, placement: CallLayout, planned: Sequence[Stage]
) -> None:
    """`planned` ends in a sweep and its finish. The two stages of a denominator may come first."""
    with np.errstate(all="ignore"):
        _Check(channel, version, placement, planned).run()


class _Check:
    def __init__(
        self, channel: Channel, version: Version, placement: CallLayout, planned: Sequence[Stage]
    ) -> None:
        self.channel, self.version, self.placement = channel, version, placement
        self.call, self.program, self.planned = placement.call, version.program, planned
        *_, self.sweep = sweeps = [x.sweep for x in planned if x.sweep]
        self.operands = {x.name: x for x in self.sweep.operands}
        self.columns = _row_length(sweeps, max(self.call.columns, 1))
        self.name = f"{self.call.method.name} of {self.call.signature.name} on the GPU"
        self.rng = np.random.default_rng(0)

    def run(self) -> None:
        samples, right = self._telling_samples()
        usual = right.valid & samples.ordinary
        if len(self.planned) > 2:
            self._check_denominator(samples, usual)
        results, flagged = right.results, right.flag
        if self.sweep.wide:
            wide = self._expected(self.version.wide, samples, self.sweep, wide=True)
            self._compare(samples, usual, wide.results, wide.flag, all_wide=True)
            pairs = zip(wide.results, results, strict=True)
            results = [np.where(flagged[:, None], *pair) for pair in pairs]
            flagged = flagged & wide.flag
        # A flagged sample keeps its neighbours off the vector loads, and a huge one hides a sum.
        for chosen in (usual & ~right.flag, right.valid):
            self._compare(samples, chosen, results, flagged)
        for invalid in np.flatnonzero(~right.valid)[-len(self.program.arrays) :]:
            chosen = np.r_[invalid, np.flatnonzero(usual)[:2]]
            found = self._launch(self.planned[-2:], samples, chosen)
            require_same(f"the error report of {self.name}", found[MAILBOX][SITE] != 0, True)
            for name in (x.name for x in self.placement.results):
                require_same(f"a refused {self.name}", found[name], found[name] * math.nan)

    def _telling_samples(self) -> tuple[Samples, Expected]:
        """Of a flagged sample only the flag is compared, so others are preferred."""
        trials = []
        for size in SIZES:
            samples = self._draw(size)
            right = self._expected(self.program, samples, self.sweep)
            plain = right.telling & (~right.flag | self.program.always_wide)
            trials.append(((plain.sum(), right.telling.sum()), samples, right))
            if plain.sum() >= min(4, samples.count // 4):
                break
        (_, telling), samples, right = max(trials, key=lambda x: x[0])
        if not telling:
            raise SelfCheckError(
                f"{self.name} cannot be checked, as none of the values tried in these dtypes and "
                "strides is valid and gives a finite result. Pass dense arrays of float32 or "
                "float64, and give the arguments the domains in which the loss is defined"
            )
        return samples, right

    def _draw(self, size: float) -> Samples:
        """Samples that the operands can hold: rounded to their types, and equal along a step 0."""
        shape = min(max(_ELEMENTS // self.columns, 4), _MOST_SAMPLES), self.columns
        scales = Scales(0.5 if PRESCALE in self.operands else 1.0, 2.0, 0.3)
        ignored = None if self.call.ignored is None else min(_IGNORED_LABEL, self.columns)
        dtypes = {name: x.element.rounded(0).dtype for name, x in self.operands.items()}
        samples = draw(
            self.program, self.rng, shape, size=size, scales=scales, ignored=ignored, dtypes=dtypes
        )
        arrays = samples.arrays
        self._plant_invalid(samples)
        if WEIGHT.name not in self.operands:
            arrays[WEIGHT.name] = np.ones_like(arrays[WEIGHT.name])
        for name, values in arrays.items():
            operand = self.operands.get(name)
            if operand is None or operand.spacing is Spacing.REPEATED:
                one = values[:, :1] if operand and operand.is_row else values[:1, :1]
                values = np.broadcast_to(one, values.shape)
            arrays[name] = operand.element.rounded(values) if operand else values
        for parameter in self.call.signature.parameters:
            name = parameter.name
            if name in self.operands and parameter.domain != IGNORED_LABEL:
                given: Any = arrays if parameter.vector else samples.numbers
                element, fallback = self.operands[name].element, example(parameter)
                values = element.rounded(given.get(name, np.full((1, self.columns), fallback)))
                values = np.where(contains(parameter.domain, values), values, fallback)
                given[name] = element.rounded(values)
        return samples

    def _plant_invalid(self, samples: Samples) -> None:
        """For each array, make a late sample ordinary but for one value outside its domain."""
        spare = np.flatnonzero(~samples.ordinary)[::-1]
        for sample, array in zip(spare, (*self.call.signature.arrays, WEIGHT), strict=False):
            for values in samples.arrays.values():
                values[sample % len(values)] = values[0]
            domain = array.domain
            outside = domain.low - 1 if math.isfinite(domain.low) else domain.high + 1
            samples.arrays[array.name][sample, -1:] = np.array(
                [self.columns if domain == LABEL else outside]
            )

    def _expected(
        self, program: Program, samples: Samples, sweep: Sweep, wide: bool = False
    ) -> Expected:
        if FACTOR in self.operands:
            scalar, factor = self.call.dtype.type, self.operands[FACTOR].element.rounded(_FACTOR)
            scale = scalar(samples.numbers[DERIVATIVE_SCALE]) * scalar(factor)
            samples = replace(samples, numbers=samples.numbers | {DERIVATIVE_SCALE: float(scale)})
        block, _, lanes, resident, _ = sweep.geometry
        if lanes and wide:
            lanes, resident = lanes._replace(slots=1), False
        order = functools.partial(fold_in_team, lanes, resident, block.warp) if lanes else None
        return expected(program, samples, order)

    def _compare(
        self,
        samples: Samples,
        among: np.ndarray,
        results: Sequence[np.ndarray],
        flagged: np.ndarray,
        all_wide: bool = False,
    ) -> None:
        if not among.any():
            return
        chosen = _batch(among, self.sweep)
        found = self._launch(self.planned[-2:], samples, chosen, all_wide)
        require_same(f"the error report of {self.name}", found[MAILBOX][SITE] != 0, False)
        count, *listed = found[FLAGGED]
        flags = np.sort(listed[:count]), np.flatnonzero(flagged[chosen])
        require_same(f"the flags for more precision in {self.name}", *flags)
        kept = ~flagged[chosen]
        for index, (name, is_sum, *_) in enumerate(self.placement.results):
            element, right = self.operands[name].element, results[index][chosen[kept]]
            if not is_sum:
                require_same(self.name, found[name][kept], element.rounded(right))
                continue
            is_value = index == 0 and self.call.method.has_value
            divisor = _DIVISOR * samples.numbers[VALUE_SCALE] if is_value else 1
            _require_sum(f"a sum of {self.name}", found[name], right, divisor, element)

    def _check_denominator(self, samples: Samples, among: np.ndarray) -> None:
        sweep = self.planned[0].sweep
        assert sweep is not None
        plain = replace(samples, numbers=samples.numbers | {PRESCALE: 1.0, VALUE_SCALE: 1.0})
        chosen = _batch(among if among.any() else samples.ordinary, sweep)
        terms = self._expected(self.version.denominator, plain, sweep).results[0][chosen]
        found = self._launch(self.planned[:2], samples, chosen)
        prescale, reciprocal, divisor = (found[name].item() for name in MEAN_SCALES)
        what, is_empty = f"the denominator of {self.name}", prescale == 0
        _require_sum(what, 0.0 if is_empty else divisor / prescale, terms, 1, FLOAT64)
        require_same(what, reciprocal, 0.0 if is_empty else np.reciprocal(divisor))

    def _launch(
        self, pair: Sequence[Stage], samples: Samples, chosen: np.ndarray, all_wide: bool = False
    ) -> dict[str, np.ndarray]:
        """Run a sweep and the kernel after it on the chosen samples, and read what they wrote."""
        channel, count, sweep = self.channel.temporary(), len(chosen), pair[0].sweep
        assert sweep is not None
        numbers = samples.numbers | {name: x.flat[0] for name, x in samples.arrays.items()}
        numbers |= {DIVISOR: _DIVISOR, TERM_SCALE: numbers[VALUE_SCALE], FACTOR: _FACTOR}
        blocks = 2 * sweep.geometry.block.cluster
        values: dict[str, Any] = numbers | launches.sizes(count, self.columns, samples.ignored)
        values |= {BLOCKS: blocks, ROOM: count, ALL_WIDE: float(all_wide)}
        values[PARTIAL_SUMS] = channel.allocate(blocks * partial_bytes(len(sweep.outputs)))
        logs = {FLAGGED: count + 1, MAILBOX: MAILBOX_WORDS}
        values |= {name: channel.put(INT64, np.zeros(size)) for name, size in logs.items()}

        is_main = sweep is self.sweep
        outputs = dict.fromkeys(MEAN_SCALES, (1, 1))
        if is_main:
            outputs = {
                name: (1, 1) if is_sum else (count, self.columns ** self.operands[name].is_row)
                for name, is_sum, *_ in self.placement.results
            }
        placed, places = [], {}
        for name in dict.fromkeys([*(x.name for x in sweep.operands), *outputs]):
            if name in outputs:
                array = np.full(outputs[name], 7)
            else:
                array = samples.arrays.get(name, np.reshape(numbers[name], (1, 1)))
                array = array[chosen] if len(array) > 1 else array
            values[name], places[name], steps = self._put(channel, name, array, name in outputs)
            placed.append(steps)
        for stage, size in zip(pair, (blocks, 1), strict=True):
            axes = Axes.linear(stage.rank, placed).values
            channel.device.launcher(stage.code, size)(channel.stream, stage.values | values | axes)

        found = {name: channel.get(INT64, values[name], size) for name, size in logs.items()}
        for name in outputs:
            element, size = self.operands[name].element, places[name].max() + 1
            found[name] = channel.get(element, values[name], size)[places[name]]
        return found

    def _put(
        self, channel: Channel, name: str, array: np.ndarray, is_output: bool
    ) -> tuple[int, np.ndarray, Placed]:
        """Copy an operand to the device: its address, its elements' offsets, and its steps."""
        _, element, is_row, spacing = self.operands[name]
        gap = 2 if spacing is Spacing.STRIDED else 1
        places = gap * np.arange(array.size).reshape(array.shape)
        memory = np.zeros(gap * array.size, array.dtype)
        memory[places] = array
        step = gap * element.size * (is_output or spacing is not Spacing.REPEATED)
        sample_step = (gap * element.size * array.shape[1] if is_row else step) * (len(array) > 1)
        steps = Placed(name, element, (sample_step,), step if is_row else None)
        return channel.put(element, memory), places, steps


def _row_length(sweeps: Sequence[Sweep], columns: int) -> int:
    """The call's own where a row is held in registers. Otherwise a few steps of the loop do."""
    if any(x.geometry.resident for x in sweeps):
        return columns
    if any(x.program.size_of_pair for x in sweeps):
        return min(columns, 3 * RUN + math.gcd(columns, 16))
    rows = [x.geometry.lanes for x in sweeps if x.geometry.lanes and schedule(x.program)]
    stride = max((x.slots * x.span for x in rows), default=1)
    steps = max(min(RUN + 1, _ELEMENTS // 4 // stride), 1)
    # Vector loads need a multiple of their width, which divides both terms.
    return min(columns, -(-steps * stride // 16) * 16 + math.gcd(columns, 16))


def _batch(among: np.ndarray, sweep: Sweep) -> np.ndarray:
    """These samples' indices. Vector loads of samples need a whole tile, so they then repeat."""
    chosen, lanes = np.flatnonzero(among), sweep.geometry.lanes
    tile = lanes.slots * lanes.span + 3 if lanes and not schedule(sweep.program) else 0
    return np.resize(chosen, max(len(chosen), tile))


def _require_sum(
    what: str, found: Any, terms: np.ndarray, divisor: float, stored: ElementType
) -> None:
    """Any order of adding in float64 is right. Where one might overflow, nothing is known."""
    terms = terms.astype(np.float64)
    total, slack = terms.sum() / divisor, abs(terms).sum() / divisor * (terms.size + 4) * 2.0**-52
    if np.isfinite(slack):
        low, high = (stored.rounded(total + x) for x in (-slack, slack))
        require_same(what, found, np.where(np.isnan(found), low, np.clip(found, low, high)))
