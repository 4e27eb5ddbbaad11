"""Calls a block on chunks of samples, as a task would, and compares with the interpreter."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symloss.backends.cpu.reading import Reading, adds_up_weights, width_of
from symloss.backends.cpu.records import CHUNK, Chunk, Problem, View
from symloss.backends.cpu.row_loops import Direction
from symloss.backends.cpu.scratch import scratch_of
from symloss.backends.cpu.selfcheck.summation import block_sum, fold_in_lanes
from symloss.backends.cpu.simd import RUN, WIDTHS
from symloss.backends.selfcheck.expected import Expected, expected, require_same
from symloss.backends.selfcheck.samples import SIZES, Samples, draw
from symloss.errors import SelfCheckError
from symloss.ir.signature import Parameter
from symloss.passes.program import Program
from symloss.passes.scaling import Scales
from symloss.passes.schedule import schedule
from symloss.passes.validation import WEIGHT

_FEWEST_TELLING = 4
# This many samples that may fail a run-time check are tried, each alone among ordinary ones.
_SINGLED_OUT = 24
type _Block = Callable[[Any], float]


class _Trial(NamedTuple):
    samples: Samples
    right: Expected
    # Whether there are weights and per-sample values. Blocks have other loops for calls without.
    is_weighted: bool


class BlockCheck:
    def __init__(self, program: Program, reading: Reading) -> None:
        self.program, self.reading = program, reading
        self.name = f"the {'fast' if program.general else 'general'} path"
        self.name += f" of {program.signature.name} in {program.type.value}"
        self.is_along = reading.direction is Direction.ALONG
        self.width, self.rng = width_of(program, reading.direction), np.random.default_rng(0)
        self.lanes = 1 if reading.direction is Direction.ACROSS else WIDTHS[program.type]
        self.trials = [self._trial(is_weighted) for is_weighted in (True, False)]

    @property
    def is_exercised(self) -> bool:
        return any(x.right.telling.any() for x in self.trials)

    def _trial(self, is_weighted: bool) -> _Trial:
        """Draw samples. Rows span two vectors, or over `RUN`, and end in a partial vector."""
        program, shape = self.program, (192, 1)
        if program.signature.has_rows:
            steps = 2 if is_weighted else RUN + 1 if self.lanes > 1 else 2 * RUN
            columns = steps * self.lanes + 3
            shape = (64 if columns < 100 else 16, columns)
        if program.has_second_index:
            # Pairs are slow to interpret, and these rows span several runs of j.
            shape = (24, 2 * RUN + 3 if is_weighted else 5)
        # The fast path assumes that the value's scale is 1.
        scales = Scales(0.5, 1.0 if program.general else 2.0, 0.3) if is_weighted else None
        order, trials = functools.partial(fold_in_lanes, self.lanes), []
        for size in SIZES:
            ignored, dtypes = 1 if is_weighted else -100, dict(self.reading.converts)
            samples = draw(
                program, self.rng, shape, size=size, scales=scales, ignored=ignored, dtypes=dtypes
            )
            trials.append(_Trial(samples, expected(program, samples, order), is_weighted))
            if self._worth(trials[-1])[0] >= _FEWEST_TELLING:
                break
        return max(trials, key=self._worth)

    def _worth(self, trial: _Trial) -> tuple[int, int]:
        """Count the informative samples, first without the flagged, whose values go unchecked."""
        telling = trial.right.telling
        return (telling & (~trial.right.flag | self.program.always_wide)).sum(), telling.sum()

    def run(self, address: int) -> None:
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(address)
        if not self.is_exercised and not self.program.general:
            raise SelfCheckError(
                f"{self.name} cannot be checked, as it is finite at none of the values tried. "
                "Give its arguments the domains in which it is defined, with `sl.Interval`"
            )
        for trial in self.trials:
            if self.is_exercised:
                self._run_trial(function, trial)
            else:
                chunk = self._call(function, trial, np.arange(1), 1)[0]
                require_same(f"the report of {self.name}", chunk.problems, Problem.NEEDS_GENERAL)

    def _run_trial(self, function: _Block, trial: _Trial) -> None:
        right, rng = trial.right, self.rng
        # Long rows go through the passes in groups of two, which keeps the check short.
        group = 2 if trial.samples.columns > RUN * self.lanes else self.width
        group = group if self.is_along and schedule(self.program) else self.width
        compare = functools.partial(self._compare, function, trial, group)
        is_moderate = (np.abs(right.results[0]) < 1e6).all(axis=1)
        usual = np.flatnonzero(right.accepted & is_moderate & trial.samples.ordinary)
        if len(usual):
            # Several runs of vectors, and a total that no huge or NaN term dominates.
            compare(rng.choice(usual, (2 * RUN + 2) * group + 1))
        if right.accepted.any():
            compare(np.flatnonzero(right.accepted))
        for sample in np.flatnonzero(~right.accepted)[::-1][:_SINGLED_OUT]:
            company = rng.choice(usual, group + 2) if len(usual) else usual
            compare(np.insert(company, rng.integers(len(company) + 1), sample))

    def _compare(self, function: _Block, trial: _Trial, group: int, chosen: np.ndarray) -> None:
        program, right = self.program, trial.right
        chunk, total, results, flagged = self._call(function, trial, chosen, group)
        may_refuse = program.general and not right.accepted[chosen].all()
        if may_refuse and chunk.problems == Problem.NEEDS_GENERAL:
            return
        is_valid, flag = right.valid[chosen].all(), right.flag[chosen]
        require_same(f"the report of {self.name}", chunk.problems, Problem.INVALID * (not is_valid))
        if not is_valid:
            return
        flags = np.zeros(len(chosen), bool)
        flags[flagged] = True
        require_same(f"the flag for more precision in {self.name}", flags, flag)
        for found, wanted in zip(results, right.results, strict=True):
            if found is not None:
                require_same(self.name, found[~flag], wanted[chosen[~flag]])
        if program.term is not None:
            terms = right.results[0][chosen, 0]
            require_same(f"the sum of {self.name}", total, block_sum(terms, group))
        if adds_up_weights(program) and trial.is_weighted:
            weights = trial.samples.arrays[WEIGHT.name][chosen, 0].astype(program.type.value)
            require_same(f"the weight of {self.name}", chunk.weight, block_sum(weights, group))

    def _call(
        self, function: _Block, trial: _Trial, chosen: np.ndarray, group: int
    ) -> tuple[Chunk, float, list[np.ndarray | None], np.ndarray]:
        """The chunk after the call, the total, the results, and the flagged samples."""
        program, samples, count = self.program, trial.samples, len(chosen)
        order: Any = "C" if self.is_along else "F"
        inputs, views = [], []
        for array in program.arrays:
            values, is_shared = samples.arrays[array.name], isinstance(array, Parameter)
            inputs.append(values if is_shared else np.array(values[chosen], order=order))
            is_shared |= array == WEIGHT and not trial.is_weighted
            views.append(_view(inputs[-1], is_shared))
        results: list[np.ndarray | None] = []
        for like in trial.right.results:
            # One-hot rows are written in another way where no gap lies between them.
            gap = self.is_along and trial.is_weighted and like.shape[1] > 1
            room = np.full((count, like.shape[1] + gap), 7, like.dtype, order)
            results.append(room[:, : like.shape[1]])
        if program.term is not None and not trial.is_weighted:
            results[0] = None
        views += (View(0, 0, 0, 0) if x is None else _view(x, False) for x in results)

        numbers = [samples.numbers[name] for name in program.numbers]
        scratch = scratch_of(program).size * self.width * (samples.columns + self.width)
        tables = {
            "views": np.array(views, np.int64),
            "numbers": np.r_[samples.ignored or 0, np.array(numbers).view(np.int64)],
            "scratch": np.empty(scratch + 1, np.uint8),
            "flagged": np.empty(count, np.int64),
        }
        addresses = {name: table.ctypes.data for name, table in tables.items()}
        fields = {"samples": count, "columns": samples.columns, "group": group, **addresses}
        record = ctypes.create_string_buffer(CHUNK.pack(*(fields.get(x, 0) for x in Chunk._fields)))
        total = function(record)
        chunk = Chunk(*CHUNK.unpack_from(record))
        return chunk, total, results, tables["flagged"][: chunk.flagged_count]


def _view(array: np.ndarray, is_shared: bool) -> View:
    sample_step, column_step = array.strides
    if array.shape[1] == 1:
        sample_step = array.itemsize
    return View(array.ctypes.data, 0 if is_shared else sample_step, column_step, 0)
