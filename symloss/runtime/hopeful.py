"""A program without its special cases, which watches for any sample that would have needed one.

Validation, NaN, poles and most guards take about half of a program's operations, and hardly ever
matter. Where no watch fails, the hopeful program has the results of the careful one, bit for bit.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from symloss.runtime.formats import neighbour
from symloss.runtime.graph import Node, Type, constant, is_constant, make, rebuild, transform, walk
from symloss.runtime.operations import where
from symloss.runtime.precision import rows
from symloss.runtime.program import VALUE_SCALE, Program, array_node
from symloss.runtime.signature import LABEL, Array
from symloss.runtime.validation import contains
from symloss.runtime.watches import Test, Watch, claims, fewest

# Magnitudes beyond this factor from 1 are rare.
_EXTREME = 2.0**24
_COMPARISONS = ("less", "less_equal", "equal")


class _Hoped(NamedTuple):
    """A node's simpler form, and the claims under which the two are equal."""

    node: Node
    claims: dict[Watch, None]


@functools.cache
def hopeful(program: Program) -> Program:
    if program.always_wide:
        return program
    undoubting = replace(program, term=_doubted_or_not(program))
    hoped = transform(undoubting.outputs, _Hopes(undoubting).visit)
    *results, valid, doubt = (x.node for x in hoped)
    # The 0 of a doubtful sample is its term less itself, so that a NaN still reaches the total.
    term = None if program.term is None else where(doubt, results[0] - results[0], results[0])
    derivatives = results[term is not None :]
    # The terms are added up in any case, and a total that is not finite is a surprise.
    totalled = [] if term is None else [term]
    watches = fewest((claim for x in hoped for claim in x.claims), derivatives, totalled)
    return replace(
        program,
        term=term,
        derivatives=tuple(derivatives),
        valid=valid,
        doubt=doubt,
        watches=tuple(watches),
        careful=program,
    )


def _doubted_or_not(program: Program) -> Node | None:
    if program.term is None or not program.has_doubt:
        return program.term
    doubt, _, term = program.term.args
    assert doubt is program.doubt
    return term


class _Hopes:
    def __init__(self, program: Program) -> None:
        arrays = [x for x in program.arrays if isinstance(x, Array) and x.domain != LABEL]
        self._in_domain = {contains(x.domain, array_node(x, program.type)) for x in arrays}
        results = set(walk(program.outputs[:-2]))
        self._guards = {x for x in walk([program.doubt]) if x not in results}
        self._signed_zeros = _whose_zero_has_a_sign(program.outputs)

    def visit(self, node: Node, below: list[_Hoped]) -> _Hoped:
        args = [x.node for x in below]
        if node.op == "input" and node.data == VALUE_SCALE:
            limits = (Watch(node, test, 1.0) for test in (Test.AT_LEAST, Test.AT_MOST))
            return _Hoped(constant(1, node.type), dict.fromkeys(limits))
        if node in self._in_domain and node.op != "constant":
            return _Hoped(constant(True, Type.BOOL), dict.fromkeys(claims(node, True)))
        if node.op == "where":
            return self._select(node, *below)
        limit = _limit_unless_zero(node) if node in self._guards else None
        if limit is not None and args[1].op == "less" and _is_seldom_tiny(args[1].args[1]):
            claim = Watch(args[1].args[1], Test.ZERO_OR_AT_LEAST, limit)
            return _under(constant(False, Type.BOOL), below[1:], [claim])
        if node.op == "minimum" and is_constant(args[1], 0) and _is_below_max(args[0]):
            return _under(args[0], below, [Watch(args[0], Test.NUMBER)])
        if node.op in ("and", "or"):
            for side in below:
                if side.node is constant(node.op == "or", Type.BOOL):
                    return side
        if node.op in ("add", "subtract") and node in self._signed_zeros:
            # Dropping a term that has become 0 would change the sign of a zero.
            varies = args[0].varies | args[1].varies
            return _under(make(node.op, tuple(args), None, node.type, varies), below)
        simpler = _folded(node, args)
        truth = _expected(simpler, node in self._guards) if simpler.op in _COMPARISONS else None
        if truth is None:
            return _under(simpler, below)
        return _under(constant(truth, Type.BOOL), below, claims(simpler, truth))

    def _select(self, node: Node, condition: _Hoped, if_true: _Hoped, if_false: _Hoped) -> _Hoped:
        test = condition.node
        if test.op == "constant":
            taken = if_true if test.data else if_false
            return _under(taken.node, [condition, taken])
        if test.op == "less" and is_constant(test.args[0], 0):
            if_true = _allowing_zero(if_true, test.args[1])
        if test.op == "equal" and is_constant(test.args[1], 0):
            factor, product = test.args[0], if_false.node
            # A product is 0 already where its factor is, unless it is NaN.
            vanishes = is_constant(if_true.node, 0) and _has_factor(product, factor)
            if _positive(factor) in if_false.claims:
                if_false = _allowing_zero(if_false, factor)
            elif vanishes and node not in self._signed_zeros:
                return _under(
                    product, [condition, if_true, if_false], [Watch(product, Test.NUMBER)]
                )
        for truth, taken, other in ((True, if_true, if_false), (False, if_false, if_true)):
            if _is_special(other.node) and not _is_special(taken.node):
                return _under(taken.node, [condition, taken], claims(test, truth))
        below = [condition, if_true, if_false]
        return _under(rebuild(node, [x.node for x in below]), below)


def _expected(comparison: Node, is_guard: bool) -> bool | None:
    """The truth value that a comparison has for all but rare samples, if there is one."""
    a, b = comparison.args
    if a is b:
        return comparison.op != "less"
    if b.op != "constant":
        return None
    if comparison.op == "equal":
        return False if math.isinf(b.data) else None
    if b.data > _EXTREME and (is_guard or b.data == math.inf):
        return True
    # A perfect fit makes most values 0, but no exponential.
    is_exponential = a.op == "ldexp"
    return False if is_guard and is_exponential and _has_tiny_limit(comparison) else None


def _has_tiny_limit(test: Node) -> bool:
    if test.op != "less" or test.args[1].op != "constant":
        return False
    return 0 < test.args[1].data < 1 / _EXTREME


def _is_seldom_tiny(size: Node) -> bool:
    """Unless it is 0. A square is tiny in float32 for some sample of most large batches."""
    varying = [x for x in size.args if x.varies]
    if size.op in ("abs", "negative", "multiply", "divide") and len(varying) == 1:
        return _is_seldom_tiny(varying[0])
    return size.type is Type.FLOAT64 or size.op in ("input", "add", "subtract", "ldexp")


def _limit_unless_zero(node: Node) -> float | None:
    """The limit of a test for a tiny size other than 0."""
    if node.op != "and" or not _has_tiny_limit(node.args[0]):
        return None
    size, limit = node.args[0].args
    return float(limit.data) if node.args[1] is (size > 0) else None


def _is_below_max(node: Node) -> bool:
    return node.op == "subtract" and node.args[1] is rows.largest(node.args[0])


def _positive(node: Node) -> Watch:
    return Watch(node, Test.AT_LEAST, neighbour(0.0, node.type, above=True))


def _allowing_zero(branch: _Hoped, node: Node) -> _Hoped:
    """For a branch that is not taken where the node is 0, as in p log(p)."""
    positive = _positive(node)
    relaxed = (x._replace(limit=0.0) if x == positive else x for x in branch.claims)
    return _Hoped(branch.node, dict.fromkeys(relaxed))


def _under(node: Node, below: Sequence[_Hoped], more: Sequence[Watch] = ()) -> _Hoped:
    merged: dict[Watch, None] = {}
    for part in below:
        merged |= part.claims
    return _Hoped(node, merged | dict.fromkeys(more))


def _folded(node: Node, args: list[Node]) -> Node:
    """The node on other arguments, without the tests of a row that those have settled."""
    if args and all(arg.op == "constant" for arg in args):
        if node.op == "fold" and node.data[0].name in ("all", "max"):
            return args[0]
        if node.op in _COMPARISONS and args[0] is args[1] and not math.isnan(args[0].data):
            return constant(node.op != "less", Type.BOOL)
    return rebuild(node, args)


def _has_factor(product: Node, factor: Node) -> bool:
    """Whether the product is 0 or NaN wherever the factor is 0."""
    if product is factor:
        return True
    is_scaling = product.op == "fma" and is_constant(product.args[2], 0)
    count = 2 if is_scaling else {"multiply": 2, "divide": 1, "negative": 1}.get(product.op, 0)
    return any(_has_factor(arg, factor) for arg in product.args[:count])


def _is_special(node: Node) -> bool:
    """Whether it is a limit: an infinity, NaN, or a choice among such."""
    if node.op == "constant":
        return node.type is not Type.BOOL and not math.isfinite(node.data)
    if node.op == "where":
        return all(map(_is_special, node.args[1:]))
    return node.op in ("multiply", "maximum") and _is_special(node.args[1])


def _whose_zero_has_a_sign(outputs: Sequence[Node]) -> set[Node]:
    """The nodes at which -0 in place of 0 could turn an infinity or a sign round."""
    sensitive: set[Node] = set()
    for node in reversed(walk(outputs)):
        if node.op in ("divide", "copysign"):
            sensitive.add(node.args[1])
        adds = node.op in ("add", "subtract", "fma")
        addends = node.args[2:] if node.op == "fma" else node.args
        is_shifted = adds and any(x.op == "constant" and x.data != 0 for x in addends)
        if node in sensitive and not is_shifted and node.op != "abs" and node.type is not Type.BOOL:
            sensitive.update(node.args)
    return sensitive
