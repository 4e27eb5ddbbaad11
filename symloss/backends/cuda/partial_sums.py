"""A block's partial sums in float64, and its flag for an invalid value.

Each block of a sweep stores its own, and one block of a later kernel merges them in a fixed order.
"""

from collections.abc import Sequence

from symloss.backends.cuda.device_primitives import Load, Store
from symloss.backends.cuda.elements import ELEMENTS
from symloss.backends.cuda.source import Folds, KernelSource
from symloss.backends.cuda.teams import Teams
from symloss.ir.folds import SUM, Fold
from symloss.ir.graph import Node, Type, constant
from symloss.ir.ops import convert

PARTIAL_SUMS, BLOCKS = "[partial sums]", "[blocks]"
ANY = Fold("any", (False,), lambda a, b: [a[0] | b[0]])


def partial_folds(summed: Sequence[Node], invalid: Node) -> Folds:
    return [*((SUM, (convert(node, Type.FLOAT64),)) for node in summed), (ANY, (invalid,))]


def partial_bytes(sums: int) -> int:
    return 8 * (sums + 1)


def store_partial(source: KernelSource, folds: Folds, partial: Sequence[str]) -> None:
    with source.when("thread == 0"):
        for (type, address), value in zip(_places(source, folds, "block"), partial, strict=True):
            source.do(Store(ELEMENTS[type.value], type), value, address)


def merged_partials(source: KernelSource, teams: Teams, sums: int) -> list[str]:
    folds = partial_folds([constant(0, Type.FLOAT64)] * sums, constant(False, Type.BOOL))
    partial = source.identity(folds)
    with source.loop("thread", source.parameter(BLOCKS), source.block.threads) as block:
        places = _places(source, folds, block)
        source.merge(
            folds, partial, [source.call(Load(ELEMENTS[x.value], x), at) for x, at in places]
        )
    teams.merge(folds, partial, source.block.threads)
    return partial


def _places(source: KernelSource, folds: Folds, block: str) -> list[tuple[Type, str]]:
    first = f"{source.parameter(PARTIAL_SUMS)} + {block} * {partial_bytes(len(folds) - 1)}"
    return [(node.type, f"{first} + {8 * i}") for i, (_, (node,)) in enumerate(folds)]
