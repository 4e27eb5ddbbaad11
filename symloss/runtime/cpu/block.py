"""A program as one function over a chunk of samples, with a sample in each lane."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llvmlite import ir

from symloss.runtime.cpu.across import AcrossRows
from symloss.runtime.cpu.along import AlongRows
from symloss.runtime.cpu.code import DOUBLE, INT, WORD, Code, Record, Word
from symloss.runtime.cpu.compile import assembly_of, load
from symloss.runtime.cpu.records import Chunk, Problem, View
from symloss.runtime.cpu.rows import Group, Strided, runs_across
from symloss.runtime.cpu.simd import LOOKAHEAD, SIZES, WIDTHS, Lanes, Simd, State
from symloss.runtime.cpu.stages import Stages
from symloss.runtime.graph import Node, Type, Varies, variable, walk
from symloss.runtime.passes import merge_graph, schedule
from symloss.runtime.portable import flatten
from symloss.runtime.printer import SCALARS
from symloss.runtime.program import Program, in_range, is_ignored
from symloss.runtime.signature import LABEL
from symloss.runtime.validation import WEIGHT

# Beyond this many operations, wider vectors gain less than they cost to compile.
_LARGEST_DOUBLED = 300


@dataclass(frozen=True)
class Block:
    address: int
    width: int
    # The bytes of scratch that it needs for each element of a group of rows.
    scratch: int


@functools.cache
def compiled(program: Program, across: bool) -> Block:
    addresses = load(_description(program, across), functools.partial(_write, program, across))
    saved = [node for step in schedule(program) for node in step.saves]
    return Block(addresses("block"), _width(program, across), sum(SIZES[x.type] for x in saved))


def _width(program: Program, across: bool) -> int:
    """With two registers of samples, one's chain of operations runs while the other's waits."""
    # The guards' many truth values would run out of mask registers.
    doubled = across or not (schedule(program) or program.has_doubt)
    return WIDTHS[program.type] * (2 if doubled and program.size <= _LARGEST_DOUBLED else 1)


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
    _BlockWriter(program, across, Simd(code, _width(program, across), avx512)).write()


class _BlockWriter:
    def __init__(self, program: Program, across: bool, simd: Simd) -> None:
        self.program, self.simd, self.code = program, simd, simd.code
        self.chunk = chunk = Record(Chunk, self.code.arguments[0])
        self.samples, self.columns, self.doubtful = chunk.samples, chunk.columns, chunk.doubtful
        count = len(program.arrays) + (program.term is not None) + len(program.derivatives)
        records = [Record(View, chunk.views, index) for index in range(count)]
        views = [Strided(x.address, x.sample_step, x.column_step, x.upcoming) for x in records]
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
        self.weight = variable(WEIGHT.name, Varies.BY_SAMPLE, program.type)
        self.unweighted = [] if self.rows.passes else _free_of(self.weight, program.outputs)
        self.stages = Stages(simd, simd.width, self.unweighted, Varies.BY_SAMPLE)

    def write(self) -> None:
        simd, builder = self.simd, self.simd.builder
        (total,) = simd.accumulate(
            self.samples,
            self.rows.group_size,
            [simd.constant(0, self.program.type)],
            lambda a, b: [builder.fadd(a[0], b[0])],
            self._group,
            functools.partial(self.stages.run, lambda at, nodes: self._start(at).evaluate(nodes)),
        )
        invalid = simd.bits(self.valid.value) != (1 << simd.width) - 1
        self.chunk.problems = invalid.choose(Problem.INVALID.value, 0)
        self.chunk.doubts = self.doubts.value
        total = builder.fpext(total, simd.shaped(DOUBLE))
        while (half := total.type.count // 2) > 0:
            low, high = (simd.shuffle(total, total, range(i, i + half)) for i in (0, half))
            total = builder.fadd(low, high)
        self.code.leave(builder.extract_element(total, INT(0)))

    def _start(self, start: Word) -> Group:
        program, simd, builder = self.program, self.simd, self.simd.builder
        lanes = Lanes(simd, (self.samples - start).at_most(self.rows.group_size))
        labels = {
            array.name: lanes.load(self.inputs[array.name].address + start * 8, WORD)
            for array in program.arrays
            if array.domain == LABEL
        }
        known = {}
        for name in labels:
            simd.prefetch(self.inputs[name].address + start * 8 + LOOKAHEAD, 8)
        for name, label in labels.items():
            inside = builder.icmp_unsigned("<", label, simd.splat(self.columns))
            known[in_range(name)] = builder.and_(inside, lanes.mask)
            known[is_ignored(name)] = builder.icmp_signed("==", label, simd.splat(self.ignored))

        return Group(start, lanes, labels, known, self._fetch)

    def _group(self, start: Word, state: State) -> State:
        """Compute a vector of samples, and add their terms to the state."""
        program, simd, group = self.program, self.simd, self._start(start)
        lanes, known = group.lanes, group.known
        if self.rows.passes:
            self.rows.run_passes(group)
            return [self._finish(group, state[0], self.values)]
        # Weights and masks are a good part of a cheap loss's work, so plain vectors go round them.
        group.evaluate(self.unweighted)
        plain = (lanes.count == simd.width) & (self.inputs[WEIGHT.name].sample_step == 0)
        if self.values is not None:
            plain &= self.values.address == 0
        total = self.code.variable(state[0])
        with self.code.either(plain) as (then, otherwise):
            with then:
                unweighted = known | {self.weight: simd.constant(1, program.type)}
                whole = replace(group, lanes=Lanes(simd, simd.width), known=unweighted)
                total.value = self._finish(whole, state[0], None)
            with otherwise:
                total.value = self._finish(group, state[0], self.values)
        return [total.value]

    def _finish(self, group: Group, total: ir.Value, values: Strided | None) -> ir.Value:
        """Store what there is one of for each sample, and add the terms to the total."""
        program, builder, lanes = self.program, self.simd.builder, group.lanes
        offset = group.start * SIZES[program.type]
        outputs = zip(program.derivatives, self.derivatives, program.fills_row, strict=True)
        stores = [(node, view) for node, view, fills_row in outputs if not fills_row]
        terms = [] if program.term is None else [program.term]
        # All loads come first, as a load that follows a store may have to wait for it.
        valid, doubt, *_ = group.evaluate(
            [program.valid, program.doubt, *terms, *(node for node, _ in stores)]
        )
        self.valid.value = builder.and_(
            self.valid.value, builder.or_(valid, builder.not_(lanes.mask))
        )
        for node, view in stores:
            self.simd.prefetch(view.address + offset + LOOKAHEAD, SIZES[program.type])
            lanes.store(view.address + offset, group.known[node])
        if program.has_doubt:
            self._list_doubtful(group.start, self.simd.bits(builder.and_(doubt, lanes.mask)))
        if program.term is None:
            return total
        term = group.known[program.term]
        if values is not None:
            with self.code.when(values.address != 0):
                lanes.store(values.address + offset, term)
        return builder.select(lanes.mask, builder.fadd(total, term), total)

    def _fetch(self, group: Group, node: Node) -> ir.Value | None:
        simd, builder = self.simd, self.simd.builder
        scalar = SCALARS[node.type]
        if (staged := self.stages.fetch(node, group.start)) is not None:
            return staged
        match node.op:
            case "row_length":
                return simd.splat(builder.sitofp(self.columns.value, scalar))
            case "input" if node.varies is Varies.NEVER:
                return simd.splat(builder.fptrunc(self.numbers[node.data], scalar))
            case "input" if node.data in group.labels:
                return builder.sitofp(group.labels[node.data], simd.shaped(scalar))
            case "input":
                address = self.inputs[node.data].address + group.start * SIZES[node.type]
                simd.prefetch(address + LOOKAHEAD, SIZES[node.type])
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


def _free_of(source: Node, outputs: Sequence[Node]) -> list[Node]:
    """The largest parts of the outputs that do not depend on `source`."""
    dependent = {source: None}
    for node in walk(outputs):
        if any(arg in dependent for arg in node.args):
            dependent[node] = None
    parts = (*(arg for node in dependent for arg in node.args), *outputs)
    return [part for part in parts if part not in dependent]
