"""The launches of one call, each as a kernel's code with all the parameters that a plan fixes."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from symloss.backends.cuda import geometry, mailbox
from symloss.backends.cuda.device_arguments import FACTOR
from symloss.backends.cuda.elements import FLOAT64
from symloss.backends.cuda.finish import SAMPLES, Finish, finish_code, mean_code, recomputed
from symloss.backends.cuda.geometry import Limits
from symloss.backends.cuda.operands import COLUMNS, COUNT, IGNORED, ROW_LENGTH, Axes
from symloss.backends.cuda.partial_sums import BLOCKS
from symloss.backends.cuda.placing import CallLayout
from symloss.backends.cuda.source import SKIP_FLAG, SKIP_IF, KernelCode, ThreadBlock
from symloss.backends.cuda.sweep import Sweep, sweep_code
from symloss.backends.versions import Version
from symloss.calls.argument_checks import Call
from symloss.calls.invalid_values import checks_of
from symloss.ir import ops
from symloss.ir.graph import Node, Varies, constant, rebuild, transform, variable
from symloss.ir.signature import LABEL
from symloss.passes.program import DERIVATIVE_SCALE, IGNORING, PRESCALE, VALUE_SCALE, Program
from symloss.passes.scaling import SHRINK
from symloss.passes.validation import WEIGHT

# If this parameter is 1, every sample is flagged. The self-check then reaches the wide program.
ALL_WIDE = "[all wide]"


class Stage(NamedTuple):
    code: KernelCode
    blocks: int
    values: dict[str, Any]
    # The number of axes by which the kernel addresses samples.
    rank: int = 0
    sweep: Sweep | None = None


def sizes(count: int, columns: int, ignored: int | None) -> dict[str, Any]:
    """The parameters that describe a batch, and the defaults of those that are rarely set."""
    values = {COUNT: count, SAMPLES: count, COLUMNS: columns, IGNORED: ignored or 0}
    values |= {f"{ROW_LENGTH} float{bits}": columns for bits in (32, 64)}
    return values | {SKIP_FLAG: 0, SKIP_IF: 0, ALL_WIDE: 0}


def sweep_stage(version: Version, placement: CallLayout, limits: Limits, wide: bool) -> Stage:
    call, arrays = placement.call, placement.arrays
    fixed = _fixed(call) | ({} if PRESCALE in arrays else {PRESCALE: constant(1, call.type)})
    if FACTOR in arrays:
        scale, factor = (variable(x, Varies.NEVER, call.type) for x in (DERIVATIVE_SCALE, FACTOR))
        fixed[DERIVATIVE_SCALE] = scale * factor
    program = _bound(version.program, fixed)
    for_flagged = _bound(version.wide, fixed) if wide else None
    outputs = [None if x.is_sum else x.name for x in placement.results]
    return _sweep(program, for_flagged, placement.axes(list(arrays)), outputs, call, limits)


def denominator_stages(version: Version, placement: CallLayout, limits: Limits) -> list[Stage]:
    """The weights are summed twice at once: as they are, and shrunk in case that overflows."""
    call = placement.call

    def prescaled(by: float) -> Program:
        scales = {VALUE_SCALE: constant(1, call.type), PRESCALE: constant(by, call.type)}
        return _bound(version.denominator, _fixed(call) | scales)

    plain, shrunk = prescaled(1), prescaled(SHRINK)
    assert shrunk.term is not None
    program = replace(plain, derivatives=(shrunk.term,), fills_row=(False,))
    axes = placement.axes([*(x.name for x in program.arrays), *program.numbers])
    sweep = _sweep(program, None, axes, [None, None], call, limits)
    return [sweep, Stage(mean_code(_only_block(limits), call.type), 1, {BLOCKS: sweep.blocks})]


def finish_stage(
    placement: CallLayout, limits: Limits, blocks: int, on_device: Collection[str]
) -> Stage:
    """`on_device` has the names of the parameters that the host could not check."""
    call, axes, results = placement.call, placement.c_order(), placement.results
    signature, checks = call.signature, checks_of(call, on_device)
    finish = Finish(
        _only_block(limits),
        len(axes.lengths),
        tuple(x.operand for x in axes.arrays.values()),
        tuple(checks),
        tuple(x.name for x in signature.arrays if x.domain == LABEL),
        tuple((x.name, x is results[0] and call.method.has_value) for x in results if x.is_sum),
        tuple(x.name for x in results if not x.is_sum),
    )
    values: dict[str, Any] = {BLOCKS: blocks, **axes.values}
    values |= {recomputed(x.name): 0.0 for x in results}
    for check in checks:
        element = FLOAT64 if check.shown else axes.arrays[check.name].element
        site = mailbox.Site(signature.name, check, element, len(call.samples), call.dtype)
        values[mailbox.site_key(check.name)] = mailbox.number_of(site)
    return Stage(finish_code(finish), 1, values, finish.rank)


def _only_block(limits: Limits) -> ThreadBlock:
    return ThreadBlock(limits.most_threads, limits.warp, registers=128)


def _sweep(
    program: Program,
    wide: Program | None,
    axes: Axes,
    outputs: Sequence[str | None],
    call: Call,
    limits: Limits,
) -> Stage:
    shape, blocks = geometry.choose(program, axes, max(call.columns, 1), outputs, limits)
    operands = tuple(x.operand for x in axes.arrays.values())
    if wide is not None:
        is_forced = variable(ALL_WIDE, Varies.NEVER, call.type) > 0
        program = replace(program, flag=program.flag | is_forced)
    sweep = Sweep(program, wide, operands, tuple(outputs), len(axes.lengths), shape)
    return Stage(sweep_code(sweep), blocks, {BLOCKS: blocks, **axes.values}, sweep.rank, sweep)


def _fixed(call: Call) -> dict[str, Node]:
    """The inputs that are constants in this call, so that the compiler can fold them away."""
    fixed = {IGNORING: constant(int(call.ignored is not None), call.type)}
    return fixed if WEIGHT.name in call.arrays else fixed | {WEIGHT.name: constant(1, call.type)}


def _bound(program: Program, inputs: Mapping[str, Node]) -> Program:
    return _with_inputs(program, tuple(inputs.items()))


@functools.cache
def _with_inputs(program: Program, inputs: tuple[tuple[str, Node], ...]) -> Program:
    given = dict(inputs)

    def visit(node: Node, args: list[Node]) -> Node:
        return given.get(node.data, node) if node.op is ops.INPUT else rebuild(node, args)

    *results, valid, flag = transform(program.outputs, visit)
    term = None if program.term is None else results.pop(0)
    return replace(program, term=term, derivatives=tuple(results), valid=valid, flag=flag)
