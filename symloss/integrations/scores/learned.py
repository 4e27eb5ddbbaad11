"""A learned vector, such as cut points, as columns of the scores: how many, and where to start."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from symloss.errors import InputError
from symloss.interpret.floats import evaluate
from symloss.ir import ops
from symloss.ir.graph import Type, walk
from symloss.ir.signature import Signature
from symloss.passes.program import relation_nodes

_LONGEST = 1024


def shapes(length: int) -> Iterator[np.ndarray]:
    """A loss may need its vector in order, which a search by single elements would not find."""
    rising = np.log(np.arange(1, length + 1) / np.arange(length, 0, -1))
    yield from (rising, np.zeros(length), -rising)


def shortest_length(signature: Signature, name: str, inputs: dict[str, Any]) -> int:
    """The least at which the observations and the parameters meet the loss's relations."""
    relations = [x for x in signature.requires if x.reads <= {name, *inputs}]
    conditions = [relation_nodes(x, signature, Type.FLOAT64)[0] for x in relations]

    def holds(length: int) -> bool:
        vector = next(shapes(length))[None]
        return all(np.all(x) for x in evaluate(conditions, inputs | {name: vector}))

    if not any(x.op is ops.ROW_LENGTH for x in walk(conditions)):
        raise InputError(
            f"the data do not show the length of `{name}`: give {signature.name} a start, as in "
            f"`{name}=[-1, 1]`"
        )
    for length in range(1, _LONGEST + 1):
        if holds(length):
            return length
    texts = " and ".join(x.text for x in relations)
    raise InputError(f"no `{name}` of up to {_LONGEST:,} elements lets the data satisfy {texts}")
