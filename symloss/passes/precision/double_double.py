"""Expanding each double-double operation into float64 operations."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from symloss.ir import ops
from symloss.ir.float_types import rounded
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Number, Type, constant, rebuild, transform
from symloss.ir.ops import (
    convert,
    row_length,
)
from symloss.passes.precision import pairs
from symloss.passes.precision.pairs import ZERO, Parts


def expand(outputs: Sequence[Node], given: Mapping[Node, Parts] | None = None) -> list[Parts]:
    """The parts of each output. Those of double-double inputs must be `given`."""
    known = given or {}
    return transform(outputs, lambda node, args: known.get(node) or _expand(node, args))


def _expand(node: Node, args: list[Parts]) -> Parts:
    wide = node.type is Type.DOUBLE_DOUBLE
    if not wide and all(len(parts) == 1 for parts in args):
        return (rebuild(node, [parts[0] for parts in args]),)
    match node.op:
        case ops.CONSTANT:
            return tuple(constant(part, Type.FLOAT64) for part in _split(node.data))
        case ops.ROW_LENGTH:
            return row_length(Type.FLOAT64), ZERO
        case ops.CONVERT:
            high = args[0][0]
            return (convert(high, Type.FLOAT64), ZERO) if wide else (convert(high, node.type),)
        case ops.FOLD | ops.FOLD_OVER_J | ops.SCAN:
            fold, index, *stretch = node.data
            types = tuple(arg.type for arg in node.args[: len(fold.identity)])
            fold, operands = _expand_fold(fold, types), _flatten(args)
            parts = [
                node.op(*operands, data=(fold, i, *stretch)) for i in range(len(fold.identity))
            ]
            return _group(parts, types)[index]
    return node.op.meaning("pairs")(pairs, *args)


def _split(value: Number) -> tuple[Number, Number]:
    high = rounded(value, Type.FLOAT64)
    if not math.isfinite(high):
        return high, 0
    return high, rounded(value - Fraction(high), Type.FLOAT64)


def _flatten(groups: Iterable[Sequence[Any]]) -> list[Any]:
    return [part for parts in groups for part in parts]


def _group(flat: Sequence[Node], types: Sequence[Type]) -> list[Parts]:
    rest = iter(flat)
    return [(next(rest), next(rest)) if t is Type.DOUBLE_DOUBLE else (next(rest),) for t in types]


@functools.cache
def _expand_fold(fold: Fold, types: tuple[Type, ...]) -> Fold:
    left, right = fold.operands(types)
    merged = fold.merge(left, right)

    def merge(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
        given = dict(zip(left + right, _group([*a, *b], types * 2), strict=True))
        return _flatten(expand(merged, given))

    identity = _flatten(
        _split(value) if type is Type.DOUBLE_DOUBLE else [value]
        for value, type in zip(fold.identity, types, strict=True)
    )
    return Fold(f"wide_{fold.name}", tuple(identity), merge)
