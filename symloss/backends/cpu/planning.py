"""Plans: what is worked out once for all calls with the same dtypes, shapes and options."""

import functools
import math
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symloss.backends.cpu import block
from symloss.backends.cpu.entry import EntryPoints
from symloss.backends.cpu.job import JobMaker, Placed, fixed, unit_weights
from symloss.backends.cpu.launch import Divisor, Recipe
from symloss.backends.cpu.reading import Reading, adds_up_weights, reading_of
from symloss.backends.cpu.records import MAX_UNRESOLVED, Operand, Problem
from symloss.backends.cpu.result_arrays import accustom_allocator, filled, sample_order
from symloss.backends.cpu.row_loops import Direction
from symloss.backends.strides import packed_strides
from symloss.backends.versions import Versions
from symloss.calls.argument_checks import Call, check_writable, checked_number, checked_parameter
from symloss.calls.float32_range import NeedsFloat64, underflows
from symloss.calls.invalid_values import first_offender
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import is_constant
from symloss.ir.signature import LABEL, Array, Parameter
from symloss.passes.fast_path import fast_path
from symloss.passes.program import Program
from symloss.passes.scaling import SHRINK, Scales, mean_scales
from symloss.passes.validation import WEIGHT
from symloss.system.cache import BUILDING

# The general path and those in twice the precision are compiled on demand. These `Problem`
# bits say which of them each fast path has needed so far.
_NEEDS: defaultdict[tuple[Program, Reading], int] = defaultdict(int)
_REPORT = struct.Struct("ddqq")
_SLOWER_BLOCKS = Problem.NEEDS_GENERAL | Problem.NEEDS_WIDE | Problem.NEEDS_SECOND_WIDE


class Plan:
    """Runs calls that are laid out like `call`, and holds no reference to that call's arrays.

    A job's operands are numbered as the call's arguments, followed by the result arrays.
    """

    def __init__(
        self, entry: EntryPoints, versions: Versions, call: Call, argument_count: int
    ) -> None:
        self.versions, self.version = versions, versions.choose(call)
        self.signature, self.method, version = call.signature, call.method, self.version
        self.dtype, self.samples, self.count = call.dtype, call.samples, math.prod(call.samples)
        self.reduction, self.positions = call.reduction, call.positions
        self.returns_total = call.method.has_value and not call.keeps_values
        self.largest = FORMATS[call.type].largest
        self.run, self.apart, self.complete = entry.run, entry.apart, entry.complete
        self.vector_parameters = [x for x in self.signature.parameters if x.name in call.arrays]
        # Keeps alive the arrays made for vector parameters that were given as one number.
        self.filled: list[np.ndarray] = []
        # For each vector parameter, the bytes last validated, and its values in the working dtype.
        self.last_checked: dict[str, tuple[bytes, np.ndarray]] = {}

        program = fast_path(version.program)
        self.order = sample_order(call)
        programs = (x for v in versions.all for x in (fast_path(v.program), v.denominator))
        self.readings = {x: reading_of(x, call, self.order) for x in dict.fromkeys(programs)}
        differentiated = call.method.differentiated(call.signature)
        outputs = [Array("value", WEIGHT.domain)] * call.keeps_values + differentiated
        self.shapes = [call.shape(x) for x in outputs]
        self.shared = [False] * call.keeps_values + [call.is_shared(x) for x in differentiated]
        self.out_count = sum(x is not None for x in call.out)
        self.layout = self._layout(call, program)
        self.is_unusual = (
            any(self.shared) or () in self.shapes or 0 < self.out_count < len(self.shapes)
        )
        self.serves_other_lengths = self._serves_other_lengths(call)
        placed: list[Placed | Operand] = [fixed()] * self.returns_total
        for index, (output, out) in enumerate(zip(outputs, call.out, strict=True)):
            if out is None or self.shared[index]:
                strides = packed_strides(self.shapes[index], call.dtype.itemsize, self.layout)
            else:
                strides = out.strides
            source = argument_count + index
            placed.append(
                Placed(output.name, source, call.dtype, strides, output.vector, is_output=True)
            )
        self.maker = self._maker(program, call, placed)
        self.job = self._packed()

        self.ignored, self.is_ignoring = call.ignored or 0, call.ignored is not None
        self._set_numbers(call.numbers)
        self.pack = struct.Struct(f"q{len(program.numbers)}d").pack
        self.scales, self.divisor = Scales(), 1.0
        self.denominator = None
        if call.reduction == "mean" and version.divides_by_count(call):
            self.scales, self.divisor = mean_scales(self.count, 1.0, self.count, call.type)
        elif call.reduction == "mean":
            self.denominator = self._maker(version.denominator, call, [fixed()]).pack()

    @staticmethod
    def compiled(program: Program, reading: Reading) -> block.Block:
        return block.compiled(program, reading)

    def _serves_other_lengths(self, call: Call) -> bool:
        """Whether batches of another length can use the plan: `complete` must run it unaided."""
        if self.is_unusual or self.out_count or self.vector_parameters or not self.count:
            return False
        arrays = [x for x in call.arrays.values() if x.ndim]
        leads = bool(self.samples) and call.arrays[self.signature.arrays[0].name].ndim > 0
        return leads and all(x.ndim == 1 or x.flags.c_contiguous for x in arrays)

    def _packed(self, samples: range | None = None) -> bytes:
        program = self.maker.program
        needs = _NEEDS[program, self.maker.reading]
        general = program.general if needs & Problem.NEEDS_GENERAL else None
        widens = program.always_wide or needs & Problem.NEEDS_WIDE
        paths = self.version.wide_paths if widens else []
        wide = paths if needs & Problem.NEEDS_SECOND_WIDE else paths[:1]
        return self.maker.pack(general, wide, max(len(paths), 1), samples)

    def _set_numbers(self, numbers: dict[str, float]) -> None:
        names = self.version.program.numbers[len(Scales._fields) + 1 :]
        self.numbers, self.fixed_numbers = numbers, (self.is_ignoring, *map(numbers.get, names))

    def retuned(self, values: dict[Parameter, Any]) -> Plan | None:
        """This plan with other values of its scalar parameters, if they run the same program."""
        changed = {x.name: checked_number(x, value, self.dtype) for x, value in values.items()}
        numbers = self.numbers | changed
        if self.versions.for_numbers(numbers) is not self.version:
            return None
        twin = object.__new__(Plan)
        vars(twin).update(vars(self))
        twin._set_numbers(numbers)
        return twin

    def _layout(self, call: Call, program: Program) -> Any:
        """Results are in Fortran order where the input is, if that saves a transposition."""
        is_along = self.readings[program].direction is Direction.ALONG
        return "C" if is_along and call.signature.has_rows else self.order

    def _maker(self, program: Program, call: Call, outputs: list[Placed | Operand]) -> JobMaker:
        inputs = [self._input(array, call) for array in program.arrays]
        reading = self.readings[program]
        return JobMaker(program, call, self.order, reading, inputs + outputs, self.compiled)

    def _input(self, array: Array | Parameter, call: Call) -> Placed | Operand:
        name, size = array.name, call.dtype.itemsize
        if isinstance(array, Parameter) and name in call.arrays:
            return fixed(source=call.positions[name], column_step=size)
        if isinstance(array, Parameter):
            self.filled.append(filled(call.columns, call.numbers[name], call.dtype))
            return fixed(self.filled[-1].ctypes.data, column_step=size)
        if name not in call.arrays:
            return unit_weights(call.dtype)
        data, is_label = call.arrays[name], array.domain == LABEL
        return Placed(name, call.positions[name], data.dtype, data.strides, array.vector, is_label)

    def compile_all(self) -> None:
        """Compile the blocks of other parameters and reductions too, so no later call waits."""
        for program, reading in self.readings.items():
            self.compiled(program, reading)

    def function(self, replan: Callable[..., Any]) -> Callable[..., Any]:
        """The function that runs a call, given its converted arguments.

        It calls `replan` where a batch of another length than the plan's needs Python's help.
        """
        if len(self.shapes) > 1:
            accustom_allocator(sum(map(math.prod, self.shapes)) * self.dtype.itemsize)
        run = self._general if self.is_unusual else self._short_cut(replan)
        if self.out_count and not self.is_unusual:
            return lambda *arguments: run(*self._checked(arguments), *arguments[-self.out_count :])
        if self.vector_parameters or self.out_count:
            return lambda *arguments: run(*self._checked(arguments))
        return run

    def _short_cut(self, replan: Callable[..., Any]) -> Callable[..., Any]:
        """The built-in `complete`, bound to this plan. It calls `_resume` if it cannot finish."""
        named = {"plan": self, "job_name": "job", "resume": self._resume, "dtype": self.dtype}
        named |= {"numbers": self._numbers(self.scales), "replan": replan}
        count = self.returns_total + len(self.shapes)
        returned = self.method.pack([None] * count, len(self.signature.wrt))
        groups = returned or (None,)
        new = [] if self.out_count else self.shapes
        recipe = Recipe(
            **{field: id(x) for field, x in named.items()},
            denominator=id(self.denominator) if self.denominator else 0,
            divisor=self._divisor(),
            scale_position=1 + Scales._fields.index("derivative"),
            samples=self.count,
            length=self.samples[0] if self.serves_other_lengths else 0,
            largest=self.largest,
            itemsize=self.dtype.itemsize,
            returns_total=self.returns_total,
            results=len(self.shapes),
            allocations=len(new),
            is_fortran=self.layout == "F",
            groups=len(groups),
        )
        sizes = [len(group) if group else 1 for group in groups]
        return functools.partial(self.complete, recipe.pack(sizes, new), named)

    def _divisor(self) -> Divisor:
        if not self.denominator:
            return Divisor.COUNT if self.reduction == "mean" else Divisor.ONE
        is_of_weights = is_constant(self.version.formula.mean_weight, 1)
        in_one_pass = is_of_weights and adds_up_weights(self.maker.program)
        return Divisor.WEIGHT if in_one_pass else Divisor.DENOMINATOR

    def _resume(self, outcome: Any, *arrays: Any) -> Any:
        count = len(arrays) - len(self.shapes)
        return self._finish(arrays[:count], list(arrays[count:]), outcome)

    def _general(self, *arguments: Any) -> Any:
        return self._finish(arguments, self._allocate(arguments[len(arguments) - self.out_count :]))

    def _finish(self, arguments: Sequence[Any], results: list[Any], total: Any = None) -> Any:
        """Finish a call in Python. `total` is what `run` returned, or None if it is yet to run."""
        out = arguments[len(arguments) - self.out_count :]
        scales, divisor = self._mean(arguments) if self.denominator else (self.scales, self.divisor)
        if total is None:
            total = self.run(self.job, self._numbers(scales), *arguments, *results)
        if type(total) is not float:
            total = self._resolve(total, arguments, results, scales)
        total /= divisor
        if self.returns_total and not -self.largest < total < self.largest:
            total = self._beyond_range(total, divisor, arguments, results, scales)
        if any(self.shared) or () in self.shapes:
            results = self._scalars(results, out)
        if self.returns_total:
            results = [self.dtype.type(total), *results]
        return self.method.pack(results, len(self.signature.wrt))

    def total_weight(self, *arguments: Any) -> float:
        if not self.denominator:
            return float(self.count)
        scales, divisor = self._mean(self._checked(arguments))
        return divisor / scales.prescale if scales.prescale else 0.0

    def _numbers(self, scales: Scales) -> bytes:
        return self.pack(self.ignored, *scales, *self.fixed_numbers)

    def _checked(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """The checks that every call repeats: overlap with `out`, and vector parameters' values."""
        if self.out_count and not self.apart(self.out_count, *arguments):
            inputs = {name: arguments[i] for name, i in self.positions.items()}
            check_writable(arguments[-self.out_count :], inputs)
        checked = list(arguments)
        for parameter in self.vector_parameters:
            position = self.positions[parameter.name]
            content, last = checked[position].tobytes(), self.last_checked.get(parameter.name)
            if last is None or last[0] != content:
                last = content, checked_parameter(parameter, checked[position], self.dtype)
                if self.dtype.itemsize == 4 and underflows(checked[position].astype(float)).any():
                    raise NeedsFloat64
                self.last_checked[parameter.name] = last
            checked[position] = last[1]
        return tuple(checked)

    def _allocate(self, out: Sequence[np.ndarray]) -> list[np.ndarray]:
        given = [None] * (len(self.shapes) - len(out)) + list(out)
        return [
            np.empty(shape, self.dtype, self.layout) if array is None or shared else array
            for array, shape, shared in zip(given, self.shapes, self.shared, strict=True)
        ]

    def _mean(self, arguments: Sequence[Any]) -> tuple[Scales, float]:
        for shrunk_by in (1.0, SHRINK):
            total = self.run(self.denominator, self._numbers(Scales(shrunk_by)), *arguments)
            # The only problem that a denominator reports is a weight beyond float32's range.
            if type(total) is not float:
                raise NeedsFloat64
            if math.isfinite(total):
                break
        return mean_scales(total, shrunk_by, self.count, self.version.type)

    def _beyond_range(
        self, total: float, divisor: float, arguments: Any, results: Any, scales: Scales
    ) -> Any:
        """Sum again with smaller terms, as a partial sum may overflow where the mean does not."""
        if not math.isfinite(total) and not math.isnan(divisor):
            scales = scales._replace(value=SHRINK)
            again = self.run(self.job, self._numbers(scales), *arguments, *results)
            again = self._resolve(again, arguments, results, scales) / divisor / SHRINK
            total = total if math.isnan(again) else again
        with np.errstate(over="ignore"):
            return self.dtype.type(total)

    def _scalars(self, results: list[Any], out: Sequence[np.ndarray]) -> list[Any]:
        """Sum the derivatives of a shared scalar, and return NumPy scalars for 0-d results."""
        given = [None] * (len(results) - len(out)) + list(out)
        finished = []
        for result, shared, array in zip(results, self.shared, given, strict=True):
            if shared:
                with np.errstate(all="ignore"):
                    result = self.dtype.type(result.sum(dtype=np.float64))
            if array is not None:
                array[...] = result
            finished.append(array if array is not None else result if result.ndim else result[()])
        return finished

    def _resolve(self, outcome: Any, arguments: Any, results: Any, scales: Scales) -> float:
        """The sum of the terms. For a `Report`: raise, compile a missing path, or turn to Arb."""
        if type(outcome) is float:
            return outcome
        total, _, problems, unresolved = _REPORT.unpack_from(outcome)
        if problems & Problem.NEEDS_FLOAT64:
            raise NeedsFloat64
        if problems & Problem.INVALID:
            raise first_offender(Call.of(self.signature, self.method, arguments))

        def run(job: bytes) -> float:
            outcome = self.run(job, self._numbers(scales), *arguments, *results)
            return self._resolve(outcome, arguments, results, scales)

        if problems & _SLOWER_BLOCKS:
            with BUILDING:
                _NEEDS[self.maker.program, self.maker.reading] |= problems & _SLOWER_BLOCKS
                self.job = self._packed()
            return run(self.job)
        if unresolved > MAX_UNRESOLVED:
            starts = range(0, self.count, MAX_UNRESOLVED)
            ranges = (range(self.count)[start : start + MAX_UNRESOLVED] for start in starts)
            return sum(run(self._packed(samples)) for samples in ranges)
        from symloss.calls.recompute import recompute_in_arb

        call = Call.of(self.signature, self.method, arguments)
        samples = np.frombuffer(outcome, np.int64, offset=_REPORT.size)
        if self.order == "F" and self.samples:
            index = np.unravel_index(samples, self.samples, "F")
            samples = np.ravel_multi_index(index, self.samples)
        return total + recompute_in_arb(
            self.version.formula, call, scales, sorted(samples), results
        )
