"""A call's arrays as kernels address them: by one index for each axis, and a step along it."""

import enum
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symloss.backends.cuda.device_primitives import Load, Store, ThreadElements
from symloss.backends.cuda.elements import ElementType
from symloss.backends.cuda.source import KernelSource
from symloss.ir import ops
from symloss.ir.graph import Node, Type
from symloss.passes.program import in_range, is_ignored

# Keys of kernels' parameters. No argument of a loss can have such a name.
COUNT, COLUMNS, ROW_LENGTH, IGNORED = ("[count]", "[columns]", "[row length]", "[ignored]")


class Spacing(enum.Enum):
    """The step between a row's elements, or else between samples: one element, 0, or another."""

    PACKED = enum.auto()
    REPEATED = enum.auto()
    STRIDED = enum.auto()


class Operand(NamedTuple):
    """What compiled code knows of an array. Its name is the key of its address."""

    name: str
    element: ElementType
    is_row: bool
    spacing: Spacing


class Placed(NamedTuple):
    """An array without its data. Steps are in bytes, and 0 where it does not vary."""

    name: str
    element: ElementType
    sample_steps: tuple[int, ...]
    # None for an array with one element for each sample.
    column_step: int | None = None
    # The remainder of the array's address by 16.
    misalignment: int = 0

    @property
    def operand(self) -> Operand:
        step = (*self.sample_steps, 0)[0] if self.column_step is None else self.column_step
        spacing = {self.element.size: Spacing.PACKED, 0: Spacing.REPEATED}.get(
            step, Spacing.STRIDED
        )
        return Operand(self.name, self.element, self.column_step is not None, spacing)


class Axes(NamedTuple):
    """The order in which a kernel counts samples: these axes, the fastest first."""

    lengths: tuple[int, ...]
    arrays: Mapping[str, Placed]

    @classmethod
    def of(cls, lengths: Mapping[int, int], arrays: Sequence[Placed]) -> Axes:
        """`lengths` has the axes to keep, the fastest first."""

        def reordered(x: Placed) -> Placed:
            return x._replace(sample_steps=tuple(x.sample_steps[axis] for axis in lengths))

        return cls(tuple(lengths.values()), {x.name: reordered(x) for x in arrays})

    @classmethod
    def linear(cls, rank: int, arrays: Sequence[Placed]) -> Axes:
        """Arrays with one axis of samples, for a kernel that was compiled for `rank` axes."""
        split = (
            x._replace(sample_steps=tuple(x.sample_steps[0] << axis for axis in range(rank)))
            for x in arrays
        )
        return cls((2,) * rank, {x.name: x for x in split})

    @property
    def values(self) -> dict[str, int]:
        """The kernel parameters for the lengths and steps, under the keys that `Sample` uses."""
        values = {f"[length {axis}]": length for axis, length in enumerate(self.lengths)}
        for name, array in self.arrays.items():
            values |= {f"{name} step {axis}": x for axis, x in enumerate(array.sample_steps)}
            values[f"{name} column step"] = array.column_step or 0
        return values


class Sample:
    """Writes the code that reads one sample. An input that is no operand is a kernel parameter."""

    def __init__(
        self, source: KernelSource, operands: Mapping[str, Operand], rank: int, number: str
    ) -> None:
        self.source, self.operands, self.number = source, operands, number
        self.labels: dict[str, str] = {}
        self.indices: list[str] = []
        for axis in range(rank - 1):
            length = source.parameter(f"[length {axis}]")
            slower = source.let(f"{number} // {length}")
            self.indices.append(source.let(f"{number} - {slower} * {length}"))
            number = slower
        self.indices += [number] * (rank > 0)

    def address(self, name: str, column: str | None = None) -> str:
        parameter = self.source.parameter
        terms = [f"{x} * {parameter(f'{name} step {axis}')}" for axis, x in enumerate(self.indices)]
        if column is not None and self.operands[name].is_row:
            terms.append(f"{column} * {self.step(name)}")
        return " + ".join([parameter(name), *terms])

    def step(self, name: str) -> str | int:
        """The bytes from one of a thread's elements to the next."""
        operand = self.operands[name]
        if operand.spacing is Spacing.PACKED:
            return operand.element.size
        return self.source.parameter(f"{name} column step")

    def read_label(self, name: str) -> None:
        source, label = self.source, self._load(name, None, None)
        self.labels[name] = label
        columns, ignored = source.parameter(COLUMNS), source.parameter(IGNORED)
        source.known[in_range(name)] = source.let(f"({label} >= 0) & ({label} < {columns})")
        source.known[is_ignored(name)] = source.let(f"{label} == {ignored}")

    def fetch(self, node: Node, column: str | None = None) -> str | None:
        """The variable for a node that is read, not computed. Rows are read at `column`."""
        source = self.source
        match node.op:
            case ops.ROW_LENGTH:
                return source.parameter(f"{ROW_LENGTH} {node.type.value}", node.type)
            case ops.INPUT if node.data in self.operands:
                return self._load(node.data, node.type, column)
            case ops.INPUT:
                return source.parameter(node.data, node.type)
            case ops.pick if node.args[0].op is ops.at_label:
                first, second = (self.labels[x.data] for x in (node.args[0].args[0], node.args[1]))
                return source.let(f"{first} == {second}")
            case ops.pick:
                # A label that is out of range picks the first column.
                label, inside = (self.labels[node.args[1].data], in_range(node.args[1].data))
                return self.fetch(node.args[0], source.let(f"{label} * {source.known[inside]}"))
        return None

    def fetch_in_column(self, column: str, node: Node) -> str | None:
        """As `fetch`, for any node of one column."""
        if node.op is ops.at_label:
            return self.source.let(f"{column} == {self.labels[node.args[0].data]}")
        if node is ops.position(Type.FLOAT64):
            return self.source.let(f"float({column})")
        if node.op is ops.POSITION:
            narrowed = ops.convert(ops.position(Type.FLOAT64), node.type)
            return self.source.evaluate(
                [narrowed], functools.partial(self.fetch_in_column, column)
            )[0]
        return self.fetch(node, column)

    def fetch_lanes(
        self, node: Node, lanes: ThreadElements, column: str | None, left: str
    ) -> str | None:
        """As `fetch`, for a thread's elements from this column on, or from this sample on."""
        operand = self.operands.get(node.data) if node.op is ops.INPUT else None
        if operand is None or operand.spacing is Spacing.REPEATED:
            return self.fetch(node)
        load, address = (Load(operand.element, node.type, lanes), self.address(node.data, column))
        return self.source.let(self.source.call(load, address, self.step(node.data), left))

    def store(self, name: str, type: Type, value: str, column: str | None = None) -> None:
        self.source.do(Store(self.operands[name].element, type), value, self.address(name, column))

    def _load(self, name: str, type: Type | None, column: str | None) -> str:
        load = Load(self.operands[name].element, type)
        return self.source.let(self.source.call(load, self.address(name, column)))
