"""The launches of one call, each as a kernel's code with all the parameters that a plan fixes."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from symloss.runtime.cuda import geometry, mistakes
from symloss.runtime.cuda.admission import FACTOR
from symloss.runtime.cuda.elements import FLOAT64
from symloss.runtime.cuda.finish import Check, Finish, finish_code, mean_code, settled
from symloss.runtime.cuda.geometry import Limits
from symloss.runtime.cuda.operands import Axes
from symloss.runtime.cuda.placing import Placement
from symloss.runtime.cuda.relations import RelationCheck
from symloss.runtime.cuda.source import Block, Code
from symloss.runtime.cuda.sweep import Sweep, sweep_code
from symloss.runtime.cuda.tally import BLOCKS
from symloss.runtime.graph import Node, Type, Varies, constant, rebuild, transform, variable
from symloss.runtime.intake import Call
from symloss.runtime.operations import convert
from symloss.runtime.program import (
    DERIVATIVE_SCALE,
    IGNORING,
    PRESCALE,
    VALUE_SCALE,
    Program,
    in_range,
    is_ignored,
    relation_nodes,
)
from symloss.runtime.relations import searches
from symloss.runtime.scaling import SHRINK
from symloss.runtime.signature import LABEL, Array, Parameter
from symloss.runtime.validation import WEIGHT, contains, takes_nan
from symloss.runtime.versions import Version


class Stage(NamedTuple):
    code: Code
    blocks: int
    values: dict[str, Any]


def sweep_stage(version: Version, placement: Placement, limits: Limits, wide: bool) -> Stage:
    call, arrays = placement.call, placement.arrays
    fixed = _fixed(call) | ({} if PRESCALE in arrays else {PRESCALE: constant(1, call.type)})
    if FACTOR in arrays:
        scale, factor = (variable(x, Varies.NEVER, call.type) for x in (DERIVATIVE_SCALE, FACTOR))
        fixed[DERIVATIVE_SCALE] = scale * factor
    program = _bound(version.program, fixed)
    for_doubts = _bound(version.wide, fixed) if wide else None
    outputs = [None if x.is_sum else x.name for x in placement.results]
    return _sweep(program, for_doubts, placement.axes(list(arrays)), outputs, call, limits)


def denominator_stages(version: Version, placement: Placement, limits: Limits) -> list[Stage]:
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
    placement: Placement, limits: Limits, blocks: int, on_device: Collection[str]
) -> Stage:
    """`on_device` has the names of the parameters that the host could not check."""
    call, axes, results = placement.call, placement.c_order(), placement.results
    signature = call.signature
    arguments: list[Array | Parameter] = [x for x in signature.parameters if x.name in on_device]
    arguments += [x for x in (*signature.arrays, WEIGHT) if x.name in call.arrays]
    checks = [Check(x.name, _offends(x, call), isinstance(x, Parameter)) for x in arguments]
    finish = Finish(
        _only_block(limits),
        len(axes.lengths),
        tuple(x.operand for x in axes.arrays.values()),
        tuple(x for x in checks if x.offends.op != "constant"),
        tuple(x.name for x in signature.arrays if x.domain == LABEL),
        tuple((x.name, x is results[0] and call.method.has_value) for x in results if x.is_sum),
        tuple(x.name for x in results if not x.is_sum),
    )
    values: dict[str, Any] = {BLOCKS: blocks, **axes.values}
    values |= {settled(x.name): 0.0 for x in results}
    for argument in arguments:
        element, ndim = axes.arrays[argument.name].element, call.arrays[argument.name].ndim
        site = mistakes.Site(signature.name, argument, element, ndim, call.dtype)
        values[mistakes.site_key(argument.name)] = mistakes.number_of(site)
    for relation, wary in searches(signature):
        name = f"[relation {len(finish.relations)}]"
        passes, *shown = relation_nodes(relation, signature, call.type, wary)
        shown = [convert(x, Type.FLOAT64) for x in shown]
        check = RelationCheck(name, ~(passes | _is_ignored(call)), tuple(shown))
        finish = finish._replace(relations=(*finish.relations, check))
        site = mistakes.Site(signature.name, relation, FLOAT64, len(call.samples), call.dtype)
        values[mistakes.site_key(name)] = mistakes.number_of(site)
    return Stage(finish_code(finish), 1, values)


def _only_block(limits: Limits) -> Block:
    return Block(limits.most_threads, limits.warp, registers=128)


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
    sweep = Sweep(program, wide, operands, tuple(outputs), len(axes.lengths), shape)
    return Stage(sweep_code(sweep), blocks, {BLOCKS: blocks, **axes.values})


def _fixed(call: Call) -> dict[str, Node]:
    """The inputs that the compiler can fold away."""
    fixed = {IGNORING: constant(int(call.ignored is not None), call.type)}
    return fixed if WEIGHT.name in call.arrays else fixed | {WEIGHT.name: constant(1, call.type)}


def _bound(program: Program, inputs: Mapping[str, Node]) -> Program:
    return _with_inputs(program, tuple(inputs.items()))


@functools.cache
def _with_inputs(program: Program, inputs: tuple[tuple[str, Node], ...]) -> Program:
    given = dict(inputs)

    def visit(node: Node, args: list[Node]) -> Node:
        return given.get(node.data, node) if node.op == "input" else rebuild(node, args)

    *results, valid, doubt = transform(program.outputs, visit)
    term = None if program.term is None else results.pop(0)
    return replace(program, term=term, derivatives=tuple(results), valid=valid, doubt=doubt)


def _offends(argument: Array | Parameter, call: Call) -> Node:
    name, domain = argument.name, argument.domain
    if isinstance(argument, Parameter):
        given = variable(name, Varies.BY_ELEMENT, Type.FLOAT64)
        stored = convert(given, call.type)
        overflows = (abs(given) < math.inf) & ~(abs(stored) < math.inf)
        return overflows | ~contains(domain, stored)
    stored = variable(name, Varies.BY_ELEMENT, call.type)
    nan = takes_nan(argument, call.signature)
    allowed = in_range(name) if domain == LABEL else contains(domain, stored, nan)
    return ~(allowed | _is_ignored(call))


def _is_ignored(call: Call) -> Node:
    labels = [x.name for x in call.signature.arrays if x.domain == LABEL]
    return constant(False, Type.BOOL) if call.ignored is None else is_ignored(labels[0])
