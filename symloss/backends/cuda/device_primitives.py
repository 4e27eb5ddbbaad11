"""What a kernel's source calls besides integer arithmetic. `intrinsics` compiles each of them.

A primitive takes one tuple of arguments. Addresses are 64-bit integers. The elements that one
thread holds of an array are a tuple, whose length the source does not depend on.
"""

from dataclasses import dataclass
from typing import NamedTuple

from symloss.backends.cuda.elements import ElementType
from symloss.ir.graph import Node, Type
from symloss.ir.serialise import flatten


class ThreadElements(NamedTuple):
    """A thread's elements: `slots` runs of `width` neighbours, which start `span` apart.

    The first `sure` slots lie inside the array. The others may lie wholly outside it.
    """

    width: int
    slots: int
    sure: int
    span: int

    @property
    def offsets(self) -> list[int]:
        return [slot * self.span + i for slot in range(self.slots) for i in range(self.width)]


class Graph(NamedTuple):
    """Machine operations on plain inputs, without any operation on rows."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def __repr__(self) -> str:
        return repr(flatten([*self.inputs, *self.outputs]))


class DevicePrimitive:
    """A primitive's `repr` must determine its code, since it is part of the cache key."""


@dataclass(frozen=True)
class Compute(DevicePrimitive):
    """`(*inputs)` gives the graph's outputs, for one element or for `count` of them.

    Inputs that are not tuples hold for all elements. With `merge`, the last outputs are the state
    of a fold, and in their place comes the merged state of all the elements.
    """

    graph: Graph
    count: int | None = None
    merge: Graph | None = None

    @property
    def unmerged(self) -> int:
        return len(self.graph.outputs) - (len(self.merge.outputs) if self.merge else 0)


@dataclass(frozen=True)
class Access(DevicePrimitive):
    """Memory that holds `element`, for values of `type`, or for labels and integers with None."""

    element: ElementType
    type: Type | None
    lanes: ThreadElements | None = None
    is_shared: bool = False


class Load(Access):
    """`(address)` gives one value, and `(address, step, left)` a thread's elements.

    `step` is the bytes from one element to the next, and the array ends `left` elements on.
    """


class Store(Access):
    """`(value, address)`, or `(values, address, step, left)` as for `Load`."""


@dataclass(frozen=True)
class Inside(DevicePrimitive):
    """`(left)` gives for each element whether it is inside the array."""

    lanes: ThreadElements


@dataclass(frozen=True)
class At(DevicePrimitive):
    """`(offset)` gives for each element whether it is that far from the first."""

    lanes: ThreadElements


@dataclass(frozen=True)
class Shuffle(DevicePrimitive):
    """`(lane, source, *state)` gives the state of lane `source`, among `together` neighbours."""

    together: int


@dataclass(frozen=True)
class SharedMemory(DevicePrimitive):
    """`()` gives the address of the block's shared memory, `(rank)` of another's in its cluster."""


@dataclass(frozen=True)
class ClusterBarrier(DevicePrimitive):
    """`()` is `syncthreads` for all the blocks of a cluster."""


@dataclass(frozen=True)
class AtomicIncrement(DevicePrimitive):
    """`(address)` adds 1 to the int64 there, atomically, and gives what it was."""
