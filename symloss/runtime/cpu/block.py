"""A program as one function over a chunk of samples, with a sample in each lane."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from symloss.runtime.cpu.code import DOUBLE, INT, WORD, Code, Record, Word
from symloss.runtime.cpu.compile import assembly_of, load
from symloss.runtime.cpu.records import Chunk, Problem, View
from symloss.runtime.cpu.rows import AcrossRows, AlongRows, Group, Strided, runs_across
from symloss.runtime.cpu.simd import SIZES, WIDTHS, Lanes, Simd, State
from symloss.runtime.graph import Node, Type, Varies, walk
from symloss.runtime.passes import merge_graph, schedule
from symloss.runtime.portable import flatten
from symloss.runtime.printer import SCALARS
from symloss.runtime.program import Program, in_range, is_ignored
from symloss.runtime.signature import LABEL


@dataclass(frozen=True)
class Block:
    address: int
    # The bytes of scratch that it needs for each element of a group of rows.
    scratch: int


@functools.cache
def compiled(program: Program, across: bool) -> Block:
    addresses = load(_description(program, across), functools.partial(_write, program, across))
    saved = [node for step in schedule(program) for node in step.saves]
    return Block(addresses("block"), sum(SIZES[node.type] for node in saved))


def assembly(program: Program, columns: int) -> str:
    return assembly_of(functools.partial(_write, program, runs_across(program, columns)))


def _description(program: Program, across: bool) -> str:
    """The machine graph itself, so that an edit to a user's own function changes the key too."""
    nodes, outputs = flatten(program.outputs)
    for position, node in enumerate(walk(program.outputs)):
        if node.op == "fold":
            fold, part = node.data
            merge = flatten(merge_graph(fold, node.args)[2])
            nodes[position] = (*nodes[position][:2], (part, fold.identity, merge), "", 0)
    operands = program.arrays, program.numbers, program.fills_row, program.term is None
    return repr(("block", nodes, outputs, operands, program.type, across))


def _write(program: Program, across: bool, module: ir.Module, prefix: str, avx512: bool) -> None:
    code = Code(module, prefix + "block", 1, DOUBLE)
    _BlockWriter(program, across, Simd(code, WIDTHS[program.type], avx512)).write()


class _BlockWriter:
    def __init__(self, program: Program, across: bool, simd: Simd) -> None:
        self.program, self.simd, self.code = program, simd, simd.code
        self.chunk = chunk = Record(Chunk, self.code.arguments[0])
        self.samples, self.columns, self.doubtful = chunk.samples, chunk.columns, chunk.doubtful
        count = len(program.arrays) + (program.term is not None) + len(program.derivatives)
        records = [Record(View, chunk.views, index) for index in range(count)]
        views = [Strided(x.address, x.sample_step, x.column_step) for x in records]
        self.inputs = {array.name: view for array, view in zip(program.arrays, views, strict=False)}
        self.values = views[len(program.arrays)] if program.term is not None else None
        self.derivatives = views[count - len(program.derivatives) :]
        self.ignored = chunk.numbers[0]
        self.numbers = {
            name: (chunk.numbers + 8 * index).load(DOUBLE)
            for index, name in enumerate(program.numbers, start=1)
        }
        self.rows = (AcrossRows if across else AlongRows)(
            program, simd, chunk, self.inputs, self.derivatives
        )
        self.valid = self.code.variable(simd.constant(True, Type.BOOL))
        self.doubts = self.code.variable(0)

    def write(self) -> None:
        simd, builder = self.simd, self.simd.builder
        (total,) = simd.accumulate(
            self.samples,
            self.rows.group_size,
            [simd.constant(0, self.program.type)],
            lambda a, b: [builder.fadd(a[0], b[0])],
            self._group,
        )
        invalid = simd.bits(self.valid.value) != (1 << simd.width) - 1
        self.chunk.problems = invalid.choose(Problem.INVALID.value, 0)
        self.chunk.doubts = self.doubts.value
        total = builder.fpext(total, simd.shaped(DOUBLE))
        while (half := total.type.count // 2) > 0:
            low, high = (simd.shuffle(total, total, range(i, i + half)) for i in (0, half))
            total = builder.fadd(low, high)
        self.code.leave(builder.extract_element(total, INT(0)))

    def _group(self, start: Word, state: State) -> State:
        """Compute a vector of samples, and add their terms to the state."""
        program, simd, builder = self.program, self.simd, self.simd.builder
        lanes = Lanes(simd, (self.samples - start).at_most(self.rows.group_size))
        labels = {
            array.name: lanes.load(self.inputs[array.name].address + start * 8, WORD)
            for array in program.arrays
            if array.domain == LABEL
        }
        known = {}
        for name, label in labels.items():
            inside = builder.icmp_unsigned("<", label, simd.splat(self.columns))
            known[in_range(name)] = builder.and_(inside, lanes.mask)
            known[is_ignored(name)] = builder.icmp_signed("==", label, simd.splat(self.ignored))

        def evaluate(nodes: Sequence[Node]) -> list[ir.Value]:
            return simd.evaluate(nodes, known, lambda node: self._fetch(group, node))

        group = Group(start, lanes, labels, known, evaluate)
        self.rows.run_passes(group)
        offset = start * SIZES[program.type]
        scalars = [i for i, fills_row in enumerate(program.fills_row) if not fills_row]
        terms = [] if program.term is None else [program.term]
        valid, doubt, *results = evaluate(
            [program.valid, program.doubt, *terms, *(program.derivatives[i] for i in scalars)]
        )
        self.valid.value = builder.and_(
            self.valid.value, builder.or_(valid, builder.not_(lanes.mask))
        )
        for index, result in zip(scalars, results[len(terms) :], strict=True):
            lanes.store(self.derivatives[index].address + offset, result)
        if program.has_doubt:
            self._list_doubtful(start, simd.bits(builder.and_(doubt, lanes.mask)))
        if self.values is None:
            return state
        with self.code.when(self.values.address != 0):
            lanes.store(self.values.address + offset, results[0])
        return [builder.select(lanes.mask, builder.fadd(state[0], results[0]), state[0])]

    def _fetch(self, group: Group, node: Node) -> ir.Value | None:
        simd, builder = self.simd, self.simd.builder
        scalar = SCALARS[node.type]
        match node.op:
            case "row_length":
                return simd.splat(builder.sitofp(self.columns.value, scalar))
            case "input" if node.varies is Varies.NEVER:
                return simd.splat(builder.fptrunc(self.numbers[node.data], scalar))
            case "input" if node.data in group.labels:
                return builder.sitofp(group.labels[node.data], simd.shaped(scalar))
            case "input":
                address = self.inputs[node.data].address + group.start * SIZES[node.type]
                return group.lanes.load(address, scalar)
            case "pick" if node.args[0].op == "at_label":
                pair = (group.labels[x.data] for x in (node.args[0].args[0], node.args[1]))
                return builder.icmp_signed("==", *pair)
            case "pick":
                return self.rows.pick(group, node.args[0], node.args[1].data)
        return None

    def _list_doubtful(self, start: Word, bits: Word) -> None:
        code = self.code
        left = code.variable(bits)
        with code.when(bits != 0, likely=False), code.repeat(lambda: left.value != 0):
            lane = code.call("llvm.cttz.i64", left.value, ir.IntType(1)(1))
            self.doubtful[self.doubts.value] = start + lane
            self.doubts.value += 1
            left.value &= left.value - 1
