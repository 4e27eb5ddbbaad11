"""A block: the function that computes a program on a chunk of samples, one in each lane."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir

from symloss.backends.cpu.across import AcrossLongRows, AcrossRows
from symloss.backends.cpu.along import AlongRows
from symloss.backends.cpu.check_writer import CheckWriter
from symloss.backends.cpu.code import DOUBLE, INT, WORD, Code, Record, Word
from symloss.backends.cpu.compile import assembly_of, load
from symloss.backends.cpu.fission import Known, Stages
from symloss.backends.cpu.reading import (
    Reading,
    adds_up_weights,
    is_cheap,
    waits_for_memory,
    width_of,
)
from symloss.backends.cpu.records import Chunk, Problem
from symloss.backends.cpu.row_loops import Direction, Group, direction_for, scanned
from symloss.backends.cpu.scratch import scratch_of
from symloss.backends.cpu.second_index import RowsWithSecondIndex
from symloss.backends.cpu.simd import SIZES, HoldingSimd, Lanes, Simd, State
from symloss.backends.decoding import converted
from symloss.backends.llvm_printer import SCALARS
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies, variable, walk
from symloss.ir.serialise import flatten
from symloss.ir.signature import LABEL
from symloss.passes.program import PRESCALE, Program, in_range, is_ignored
from symloss.passes.runtime_checks import RuntimeCheck
from symloss.passes.schedule import FOLDING, merge_graph, schedule, state_of
from symloss.passes.validation import WEIGHT

if TYPE_CHECKING:
    from symloss.backends.cpu.selfcheck.blocks import BlockCheck

_ROWS: dict[Direction, type[AlongRows | AcrossRows]] = {
    Direction.ALONG: AlongRows,
    Direction.ACROSS: AcrossRows,
    Direction.ACROSS_LONG: AcrossLongRows,
}


class _Loop(enum.Enum):
    """The variants of the loop over samples."""

    # The last vector may be partial.
    MASKED = enum.auto()
    # All vectors are full.
    WHOLE = enum.auto()
    # All vectors are full, and there are no weights to read or per-sample values to store.
    PLAIN = enum.auto()


@dataclass(frozen=True)
class Block:
    address: int
    width: int
    # Bytes for each element of a group of rows.
    scratch: int


@functools.cache
def compiled(program: Program, reading: Reading) -> Block:
    @functools.cache
    def check() -> BlockCheck:
        from symloss.backends.cpu.selfcheck.blocks import BlockCheck

        return BlockCheck(program, reading)

    def write(module: ir.Module, prefix: str, avx512: bool) -> None:
        if program.general and not check().is_exercised:
            _write_refusal(module, prefix)
        else:
            _write(program, reading, module, prefix, avx512)

    addresses = load(_description(program, reading), write, lambda x: check().run(x("block")))
    return Block(addresses("block"), width_of(program, reading.direction), scratch_of(program).size)


def assembly(program: Program, columns: int) -> str:
    return assembly_of(functools.partial(_write, program, Reading(direction_for(program, columns))))


def _description(program: Program, reading: Reading) -> str:
    """The block's cache key. It holds the lowered graph, so it covers users' own primitives too."""
    nodes, outputs = flatten(program.outputs + program.checked)
    for position, node in enumerate(walk(program.outputs + program.checked)):
        if node.op in FOLDING:
            fold, *part = node.data
            merge = flatten(merge_graph(fold, state_of(node))[2])
            nodes[position] = (*nodes[position][:2], (part, fold.identity, merge), "", 0)
    operands = program.arrays, program.numbers, program.fills_row, program.term is None
    tests = [check[1:] for check in program.checks]
    loops = reading, width_of(program, reading.direction), sorted(scanned(program))
    return repr(("block", nodes, outputs, tests, operands, program.type, loops))


def _write(
    program: Program, reading: Reading, module: ir.Module, prefix: str, avx512: bool
) -> None:
    direction = reading.direction
    code = Code(module, prefix + "block", 1, DOUBLE)
    printer = HoldingSimd if direction is Direction.ALONG and schedule(program) else Simd
    simd = printer(code, width_of(program, direction), avx512, waits_for_memory(program))
    _BlockWriter(program, reading, simd).write()


def _write_refusal(module: ir.Module, prefix: str) -> None:
    """A block that sends every chunk to the general path.

    It replaces a fast path that accepts none of the self-check's samples, and so cannot be checked.
    """
    code = Code(module, prefix + "block", 1, DOUBLE)
    chunk = Record(Chunk, code.arguments[0])
    chunk.problems, chunk.flagged_count, chunk.weight = Problem.NEEDS_GENERAL.value, 0, DOUBLE(0)
    code.leave(DOUBLE(0))


def _is_known_at_once(node: Node) -> bool:
    """Whether the node depends only on constants and scalar parameters."""
    return all(x.varies is Varies.NEVER for x in walk([node]))


class _BlockWriter:
    def __init__(self, program: Program, reading: Reading, simd: Simd) -> None:
        self.program, self.simd, self.code = program, simd, simd.code
        self.converts = dict(reading.converts)
        self.chunk = chunk = Record(Chunk, self.code.arguments[0])
        self.samples, self.columns, self.flagged = chunk.samples, chunk.columns, chunk.flagged
        self.ignored = chunk.numbers[0]
        self.numbers = {
            name: (chunk.numbers + 8 * index).load(DOUBLE)
            for index, name in enumerate(program.numbers, start=1)
        }
        self.check_writer = CheckWriter(self.code, simd.avx512, program.type, program.checks)
        self.once = [x for x in program.checks if _is_known_at_once(x.node)]
        self.checks = [
            x
            for x in program.checks
            if Varies.BY_COLUMN not in x.node.varies and x not in self.once
        ]
        loops = RowsWithSecondIndex if program.has_second_index else _ROWS[reading.direction]
        self.rows = rows = loops(program, simd, chunk, self.check_writer)
        self.inputs, self.values, self.derivatives = rows.inputs, rows.values, rows.derivatives
        self.valid = self.code.variable(simd.constant(True, Type.BOOL))
        self.flagged_count = self.code.variable(0)
        self.weight = variable(WEIGHT.name, Varies.BY_SAMPLE, program.type)
        self.prescale = variable(PRESCALE, Varies.NEVER, program.type)
        needed = [] if self.rows.passes else program.outputs + program.checked
        self.stages = Stages(simd, simd.width, needed, Varies.BY_SAMPLE)

    def write(self) -> None:
        simd, builder = self.simd, self.simd.builder
        self._check(self.once, self._start(self.code.word(0)))
        total, *weight = simd.accumulate(
            self.samples,
            self.rows.group_size,
            [simd.constant(0, self.program.type)] * (1 + adds_up_weights(self.program)),
            lambda a, b: list(map(builder.fadd, a, b)),
            self._run,
        )
        invalid = simd.bits(self.valid.value) != (1 << simd.width) - 1
        self.chunk.problems = invalid.choose(Problem.INVALID.value, 0)
        self.chunk.flagged_count = self.flagged_count.value
        if self.program.general:
            with self.code.when(self.check_writer.any_failed(total), likely=False):
                self.chunk.problems, self.chunk.flagged_count = Problem.NEEDS_GENERAL.value, 0
        self.chunk.weight = self._sum_of_lanes(*weight) if weight else DOUBLE(0)
        self.code.leave(self._sum_of_lanes(total))

    def _sum_of_lanes(self, total: ir.Value) -> ir.Value:
        simd, builder = self.simd, self.simd.builder
        total = builder.fpext(total, simd.shaped(DOUBLE))
        while (half := total.type.count // 2) > 0:
            low, high = (simd.shuffle(total, total, range(i, i + half)) for i in (0, half))
            total = builder.fadd(low, high)
        return builder.extract_element(total, INT(0))

    def _start(self, start: Word, loop: _Loop = _Loop.MASKED) -> Group:
        program, simd, builder = self.program, self.simd, self.simd.builder
        size = self.rows.group_size
        lanes = Lanes(simd, (self.samples - start).at_most(size) if loop is _Loop.MASKED else size)
        labels = {
            array.name: lanes.load(self.inputs[array.name].address + start * 8, WORD)
            for array in program.arrays
            if array.domain == LABEL
        }
        ones = (self.weight, self.prescale) if loop is _Loop.PLAIN else ()
        known = dict.fromkeys(ones, simd.constant(1, program.type))
        for name in labels:
            simd.look_ahead(self.inputs[name].address + start * 8, 8)
        for name, label in labels.items():
            inside = builder.icmp_unsigned("<", label, simd.splat(self.columns))
            known[in_range(name)] = builder.and_(inside, lanes.mask)
            known[is_ignored(name)] = builder.icmp_signed("==", label, simd.splat(self.ignored))

        return Group(start, lanes, labels, known, self._fetch)

    def _run(self, start: Word, stop: Word, state: State) -> State:
        """Compute the samples from `start` to `stop`, and add their terms to the partial sums."""
        if not is_cheap(self.program):
            if self.stages.exist:
                return self._sweep(start, stop, state, _Loop.MASKED)
            return self.code.carry(start, stop, self.rows.group_size, state, self._group)
        # A stride of 0 means no weights, since a user's scalar weight is repeated in a buffer.
        plain = self.inputs[WEIGHT.name].sample_step == 0
        unscaled = self.simd.builder.fcmp_ordered("==", self.numbers[PRESCALE], DOUBLE(1))
        plain &= Word(self.code, unscaled)
        if self.values is not None:
            plain &= self.values.address == 0
        whole = stop & -self.simd.width
        rest = plain.choose(whole, start)
        state = self._sweep(start, rest, state, _Loop.PLAIN)
        state = self._sweep(rest, whole, state, _Loop.WHOLE)
        return self.code.carry(whole, stop, self.simd.width, state, self._group)

    def _group(self, start: Word, state: State) -> State:
        group = self._start(start)
        self.rows.run_passes(group)
        return self._finish(group, state, _Loop.MASKED)

    def _sweep(self, start: Word, stop: Word, state: State, loop: _Loop) -> State:
        def group(start: Word, staged: Known) -> Group:
            started = self._start(start, loop)
            started.known.update(staged)
            return started

        return self.stages.sweep(
            start,
            stop,
            state,
            lambda at, staged, nodes: group(at, staged).evaluate(nodes),
            lambda at, staged, totals: self._finish(group(at, staged), totals, loop),
        )

    def _finish(self, group: Group, totals: State, loop: _Loop) -> State:
        """Compute and store a group's per-sample outputs, and add its terms to the partial sums."""
        program, builder, lanes = self.program, self.simd.builder, group.lanes
        offset = group.start * SIZES[program.type]
        outputs = zip(program.derivatives, self.derivatives, program.fills_row, strict=True)
        stores = [(node, view) for node, view, fills_row in outputs if not fills_row]
        terms = [] if program.term is None else [program.term]
        # All loads come first, as a load that follows a store may have to wait for it.
        valid, flag, *_ = group.evaluate(
            [program.valid, program.flag, *terms, *(node for node, _ in stores)]
        )
        self._check(self.checks, group)
        self.valid.value = builder.and_(
            self.valid.value, builder.or_(valid, builder.not_(lanes.mask))
        )
        for node, view in stores:
            self.simd.look_ahead(view.address + offset, SIZES[program.type])
            lanes.store(view.address + offset, group.known[node])
        if program.may_flag:
            self._list_flagged(group.start, self.simd.bits(builder.and_(flag, lanes.mask)))
        if program.term is None:
            return totals
        term, values = group.known[program.term], self.values
        if values is not None and loop is not _Loop.PLAIN:
            with self.code.when(values.address != 0):
                # Adding 0 turns -0 into 0.
                zero = self.simd.constant(0, program.type)
                lanes.store(values.address + offset, builder.fadd(term, zero))

        def added(total: ir.Value, x: ir.Value) -> ir.Value:
            return builder.select(lanes.mask, builder.fadd(total, x), total)

        total, *weight = totals
        if weight and loop is not _Loop.PLAIN:
            weight = [added(*weight, *group.evaluate([self.weight]))]
        return [added(total, term), *weight]

    def _check(self, checks: Sequence[RuntimeCheck], group: Group) -> None:
        group.evaluate([check.node for check in checks])
        self.check_writer.note(checks, group.known, group.lanes)

    def _fetch(self, group: Group, node: Node) -> ir.Value | None:
        simd, builder = self.simd, self.simd.builder
        scalar = SCALARS[node.type]
        match node.op:
            case ops.ROW_LENGTH:
                return simd.splat(builder.sitofp(self.columns.value, scalar))
            case ops.INPUT if node.varies is Varies.NEVER:
                return simd.splat(builder.fptrunc(self.numbers[node.data], scalar))
            case ops.INPUT if node.data in group.labels:
                return builder.sitofp(group.labels[node.data], simd.shaped(scalar))
            case ops.INPUT:
                working = np.dtype(node.type.value)
                stored = self.converts.get(node.data, working)
                address = self.inputs[node.data].address + group.start * stored.itemsize
                simd.look_ahead(address, stored.itemsize)
                bits = group.lanes.load(address, ir.IntType(8 * stored.itemsize))
                return converted(simd, bits, stored, working)
            case ops.pick if node.args[0].op is ops.at_label:
                pair = (group.labels[x.data] for x in (node.args[0].args[0], node.args[1]))
                return builder.icmp_signed("==", *pair)
            case ops.pick:
                return self.rows.pick(group, node.args[0], node.args[1].data)
        return None

    def _list_flagged(self, start: Word, bits: Word) -> None:
        code = self.code
        left = code.variable(bits)
        with code.when(bits != 0, likely=False), code.repeat(lambda: left.value != 0):
            lane = code.call("llvm.cttz.i64", left.value, ir.IntType(1)(1))
            self.flagged[self.flagged_count.value] = start + lane
            self.flagged_count.value += 1
            left.value &= left.value - 1
