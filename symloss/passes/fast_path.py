"""The fast path: a program without its special cases, and run-time checks that none was needed.

Validation, NaN, poles and most guards take about half of a program's operations, and hardly ever
matter. Where the checks pass, the fast path has the results of the general one, bit for bit.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from symloss.ir import folds, ops
from symloss.ir.float_types import neighbour
from symloss.ir.graph import Node, Type, constant, is_constant, make, rebuild, transform, walk
from symloss.ir.ops import where
from symloss.ir.signature import LABEL, Array
from symloss.passes.program import VALUE_SCALE, Program, array_node
from symloss.passes.runtime_checks import RuntimeCheck, Test, assumptions_for, fewest
from symloss.passes.validation import contains

# Magnitudes beyond this factor from 1 are rare.
_EXTREME = 2.0**24


class _Simplified(NamedTuple):
    """A node's simpler form, and the assumptions under which the two are equal."""

    node: Node
    assumptions: dict[RuntimeCheck, None]


@functools.cache
def fast_path(program: Program) -> Program:
    if program.always_wide or program.has_second_index:
        return program
    unmasked = replace(program, term=_unmasked_term(program))
    simplified = transform(unmasked.outputs, _Simplifier(unmasked).visit)
    *results, valid, flag = (x.node for x in simplified)
    # The 0 of a flagged sample is its term less itself, so that a NaN still reaches the total.
    term = None if program.term is None else where(flag, results[0] - results[0], results[0])
    derivatives = results[term is not None :]
    # The terms are added up in any case, and one that is not finite fails like a check.
    totalled = [] if term is None else [term]
    checks = fewest(
        (assumption for x in simplified for assumption in x.assumptions), derivatives, totalled
    )
    return replace(
        program,
        term=term,
        derivatives=tuple(derivatives),
        valid=valid,
        flag=flag,
        checks=tuple(checks),
        general=program,
    )


def _unmasked_term(program: Program) -> Node | None:
    if program.term is None or not program.may_flag:
        return program.term
    flag, _, term = program.term.args
    assert flag is program.flag
    return term


class _Simplifier:
    def __init__(self, program: Program) -> None:
        arrays = [x for x in program.arrays if isinstance(x, Array) and x.domain != LABEL]
        self._in_domain = {contains(x.domain, array_node(x, program.type)) for x in arrays}
        results = set(walk(program.outputs[:-2]))
        self._guards = {x for x in walk([program.flag]) if x not in results}
        self._signed_zeros = _whose_zero_has_a_sign(program.outputs)

    def visit(self, node: Node, below: list[_Simplified]) -> _Simplified:
        args = [x.node for x in below]
        if node.op is ops.INPUT and node.data == VALUE_SCALE:
            limits = (RuntimeCheck(node, test, 1.0) for test in (Test.AT_LEAST, Test.AT_MOST))
            return _Simplified(constant(1, node.type), dict.fromkeys(limits))
        if node in self._in_domain and node.op is not ops.CONSTANT:
            return _Simplified(
                constant(True, Type.BOOL), dict.fromkeys(assumptions_for(node, True))
            )
        if node.op is ops.where:
            return self._select(node, *below)
        limit = _limit_unless_zero(node) if node in self._guards else None
        if limit is not None and args[1].op is ops.less and _is_seldom_tiny(args[1].args[1]):
            assumption = RuntimeCheck(args[1].args[1], Test.ZERO_OR_AT_LEAST, limit)
            return _under(constant(False, Type.BOOL), below[1:], [assumption])
        if node.op is ops.minimum and is_constant(args[1], 0) and _is_below_max(args[0]):
            return _under(args[0], below, [RuntimeCheck(args[0], Test.NUMBER)])
        if node.op in (ops.logical_and, ops.logical_or):
            for side in below:
                if side.node is constant(node.op is ops.logical_or, Type.BOOL):
                    return side
        if node.op in (ops.add, ops.subtract) and node in self._signed_zeros:
            # Dropping a term that has become 0 would change the sign of a zero.
            varies = args[0].varies | args[1].varies
            return _under(make(node.op, tuple(args), None, node.type, varies), below)
        simpler = _folded(node, args)
        truth = _expected(simpler, node in self._guards) if simpler.op in ops.COMPARISONS else None
        if truth is None:
            return _under(simpler, below)
        return _under(constant(truth, Type.BOOL), below, assumptions_for(simpler, truth))

    def _select(
        self, node: Node, condition: _Simplified, if_true: _Simplified, if_false: _Simplified
    ) -> _Simplified:
        test = condition.node
        if test.op is ops.CONSTANT:
            taken = if_true if test.data else if_false
            return _under(taken.node, [condition, taken])
        if test.op is ops.less and is_constant(test.args[0], 0):
            if_true = _allowing_zero(if_true, test.args[1])
        if test.op is ops.equal and is_constant(test.args[1], 0):
            factor, product = test.args[0], if_false.node
            # A product is 0 already where its factor is, unless it is NaN.
            vanishes = is_constant(if_true.node, 0) and _has_factor(product, factor)
            if _positive(factor) in if_false.assumptions:
                if_false = _allowing_zero(if_false, factor)
            elif vanishes and node not in self._signed_zeros:
                return _under(
                    product, [condition, if_true, if_false], [RuntimeCheck(product, Test.NUMBER)]
                )
        for truth, taken, other in ((True, if_true, if_false), (False, if_false, if_true)):
            if _is_special(other.node) and not _is_special(taken.node):
                return _under(taken.node, [condition, taken], assumptions_for(test, truth))
        below = [condition, if_true, if_false]
        return _under(rebuild(node, [x.node for x in below]), below)


def _expected(comparison: Node, is_guard: bool) -> bool | None:
    """The truth value that a comparison has for all but rare samples, if there is one."""
    a, b = comparison.args
    if a is b:
        return comparison.op is not ops.less
    if b.op is not ops.CONSTANT:
        return None
    if comparison.op is ops.equal:
        return False if math.isinf(b.data) else None
    if b.data > _EXTREME and (is_guard or b.data == math.inf):
        return True
    # A perfect fit makes most values 0, but no exponential.
    is_exponential = a.op is ops.ldexp
    return False if is_guard and is_exponential and _has_tiny_limit(comparison) else None


def _has_tiny_limit(test: Node) -> bool:
    if test.op is not ops.less or test.args[1].op is not ops.CONSTANT:
        return False
    return 0 < test.args[1].data < 1 / _EXTREME


def _is_seldom_tiny(size: Node) -> bool:
    """Unless it is 0. A square is tiny in float32 for some sample of most large batches."""
    varying = [x for x in size.args if x.varies]
    if size.op in (ops.absolute, ops.negative, ops.multiply, ops.divide) and len(varying) == 1:
        return _is_seldom_tiny(varying[0])
    return size.type is Type.FLOAT64 or size.op in (ops.INPUT, ops.add, ops.subtract, ops.ldexp)


def _limit_unless_zero(node: Node) -> float | None:
    """The limit of a test for a tiny size other than 0."""
    if node.op is not ops.logical_and or not _has_tiny_limit(node.args[0]):
        return None
    size, limit = node.args[0].args
    return float(limit.data) if node.args[1] is (size > 0) else None


def _is_below_max(node: Node) -> bool:
    return node.op is ops.subtract and node.args[1] is folds.largest(node.args[0])


def _positive(node: Node) -> RuntimeCheck:
    return RuntimeCheck(node, Test.AT_LEAST, neighbour(0.0, node.type, above=True))


def _allowing_zero(branch: _Simplified, node: Node) -> _Simplified:
    """For a branch that is not taken where the node is 0, as in p log(p)."""
    positive = _positive(node)
    relaxed = (x._replace(limit=0.0) if x == positive else x for x in branch.assumptions)
    return _Simplified(branch.node, dict.fromkeys(relaxed))


def _under(
    node: Node, below: Sequence[_Simplified], more: Sequence[RuntimeCheck] = ()
) -> _Simplified:
    merged: dict[RuntimeCheck, None] = {}
    for part in below:
        merged |= part.assumptions
    return _Simplified(node, merged | dict.fromkeys(more))


def _folded(node: Node, args: list[Node]) -> Node:
    """The node on other arguments, without the tests of a row that those have settled."""
    if args and all(arg.op is ops.CONSTANT for arg in args):
        if node.op is ops.FOLD and node.data[0].name in ("all", "max"):
            return args[0]
        if node.op in ops.COMPARISONS and args[0] is args[1] and not math.isnan(args[0].data):
            return constant(node.op is not ops.less, Type.BOOL)
    return rebuild(node, args)


def _has_factor(product: Node, factor: Node) -> bool:
    """Whether the product is 0 or NaN wherever the factor is 0."""
    if product is factor:
        return True
    is_scaling = product.op is ops.fma and is_constant(product.args[2], 0)
    count = (
        2 if is_scaling else {ops.multiply: 2, ops.divide: 1, ops.negative: 1}.get(product.op, 0)
    )
    return any(_has_factor(arg, factor) for arg in product.args[:count])


def _is_special(node: Node) -> bool:
    """Whether it is a limit: an infinity, NaN, or a choice among such."""
    if node.op is ops.CONSTANT:
        return node.type is not Type.BOOL and not math.isfinite(node.data)
    if node.op is ops.where:
        return all(map(_is_special, node.args[1:]))
    return node.op in (ops.multiply, ops.maximum) and _is_special(node.args[1])


def _whose_zero_has_a_sign(outputs: Sequence[Node]) -> set[Node]:
    """The nodes at which -0 in place of 0 could turn an infinity or a sign round."""
    sensitive: set[Node] = set()
    for node in reversed(walk(outputs)):
        if node.op in (ops.divide, ops.copysign):
            sensitive.add(node.args[1])
        adds = node.op in (ops.add, ops.subtract, ops.fma)
        addends = node.args[2:] if node.op is ops.fma else node.args
        is_shifted = adds and any(x.op is ops.CONSTANT and x.data != 0 for x in addends)
        if (
            node in sensitive
            and not is_shifted
            and node.op is not ops.absolute
            and node.type is not Type.BOOL
        ):
            sensitive.update(node.args)
    return sensitive
