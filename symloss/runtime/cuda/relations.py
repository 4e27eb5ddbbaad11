"""Finding the first sample that breaks a relation. This runs only after a sweep has met one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symloss.runtime.cuda.operands import COLUMNS, Sample
from symloss.runtime.cuda.source import Source
from symloss.runtime.graph import Node, Varies, walk


class RelationCheck(NamedTuple):
    # Its site's name.
    name: str
    # True for a sample, or an element, that breaks the relation.
    offends: Node
    # The values for the message, in float64.
    shown: tuple[Node, ...]

    @property
    def by_column(self) -> bool:
        return Varies.BY_COLUMN in self.offends.varies


def reader(
    source: Source, sample: Sample, labels: Sequence[str], nodes: Sequence[Node]
) -> Callable[[str], list[str]]:
    """Fold the sample's rows in this one thread. The result evaluates the nodes in a column."""

    def fetch(column: str, node: Node) -> str | None:
        if node.op == "at_label":
            return source.let(f"{column} == {sample.labels[node.args[0].data]}")
        return sample.fetch(node, column)

    for label in labels:
        sample.read_label(label)
    for node in walk(nodes):
        if node.op == "fold":
            fold, index = node.data
            state = source.identity(folds := [(fold, node.args)])
            with source.loop(0, source.parameter(COLUMNS)) as column:
                element = source.evaluate(node.args, functools.partial(fetch, column))
                source.merge(folds, state, element)
            source.known[node] = state[index]
    return lambda column: source.evaluate(nodes, functools.partial(fetch, column))
