"""The expression graph that every formula is traced into and every backend reads.

A formula's graph is over the real numbers (`Type.REAL`). Lowering rebuilds it in a floating-point
type from machine operations alone. Equal nodes are one object, so common subexpressions are shared
by construction, and `==` is identity: compare values with `equal`.
"""

import enum
import functools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from symloss.system.cache import BUILDING


class Type(enum.Enum):
    REAL = "real"
    BOOL = "bool"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    DOUBLE_DOUBLE = "double-double"

    # An enum's own hash is written in Python, and making a node takes several.
    __hash__ = object.__hash__


class Varies(enum.Flag):
    """The axes along which a value changes: none for a parameter, both for a row's element."""

    NEVER = 0
    BY_SAMPLE = 1
    BY_COLUMN = 2
    BY_ELEMENT = 3
    # With a second index j of the row, beside the column's own i.
    BY_J = 4

    __hash__ = object.__hash__


_VARIES = [Varies(bits) for bits in range(8)]


type Number = int | float | Fraction
type Operand = Node | Number

# Every operation, by its name. `ops.py` has the entries.
OPS: dict[str, Op] = {}


@dataclass(frozen=True, eq=False)
class Op:
    """An operation with all its meanings. Calling it makes a node.

    A meaning is None where the operation never gets to that stage, or where the stage needs more
    than the operands, as for inputs and row operations, and so treats it by name.
    """

    name: str
    # None for any number of operands.
    arity: int | None
    # The result's type, or a function of the operands and the data. By default the operands' own.
    type: Type | Callable[[tuple[Node, ...], Any], Type] | None = None
    # It turns a row into one number, or it gives a row whatever its operands are.
    reduces: bool = False
    spreads: bool = False
    # It moves between i and j: its result has these axes of a row, whichever its operands have.
    # Its `balls` takes the row's length first, and any `data` by keyword.
    along: Varies | None = None
    # It returns its first operand, and may flag the sample for more precision.
    is_guard: bool = False
    # Its floating-point result is rounded.
    rounds: bool = False
    # In cycles, and as a multiple of the time that an addition takes in a loop.
    latency: int = 2
    cost: int = 1
    # In generated Python: its operator, if it has one, and a name for its result.
    symbol: str = ""
    noun: str = ""

    # A simpler node for these operands, or None.
    simplify: Callable[..., Node | None] | None = None
    # Its value for `Fraction`s, NumPy arrays of floats, and NumPy arrays of Arb balls. Arb has
    # NaN at a pole, which the functions of `ball_arrays.py` turn into an infinity.
    rational: Callable[..., Any] | None = None
    floats: Callable[..., Any] | None = None
    balls: Callable[..., Any] | None = None
    # (printer, *operands): its LLVM IR, written with a `backends.llvm_printer.LlvmPrinter`.
    # Its `constant_like` makes constants.
    llvm: Callable[..., Any] | None = None
    # (pairs, *operands): its double-double value. `pairs` is the module `passes.precision.pairs`,
    # and each operand is (high, low).
    pairs: Callable[..., tuple[Node, ...]] | None = None
    # (result, operands, their changes): the result's change, to first order.
    tangent: Callable[[Node, Sequence[Node], Sequence[Node]], Node] | None = None
    # (bounds, node, *the operands' absolute errors): a node that bounds its absolute error. See
    # `size` and `rounding` in `passes/precision/error_bounds.py`.
    error: Callable[..., Node] | None = None

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __call__(self, *operands: Operand, data: Hashable = None) -> Node:
        """The node, simplified. Python numbers take the type of the nodes beside them."""
        if self.arity not in (None, len(operands)):
            raise TypeError(f"{self.name} takes {self.arity} operands, not {len(operands)}")
        type = next(
            (x.type for x in operands if isinstance(x, Node) and x.type is not Type.BOOL), Type.REAL
        )
        args = tuple(x if isinstance(x, Node) else constant(x, type) for x in operands)
        if (simpler := self._folded(args) if type is Type.REAL else None) is not None:
            return simpler
        if self.simplify and (simpler := self.simplify(*args)) is not None:
            return simpler
        bits = Varies.BY_COLUMN._value_ if self.spreads else 0
        for arg in args:
            bits |= arg.varies._value_
        if self.reduces or self.along:
            bits = bits & Varies.BY_SAMPLE._value_ | (self.along._value_ if self.along else 0)
        varies = _VARIES[bits]
        type = self.type(args, data) if callable(self.type) else self.type or type
        return make(self, args, data, type, varies)

    def _folded(self, args: tuple[Node, ...]) -> Node | None:
        """Only real constants are folded: for floats it would defeat error-free transformations."""
        if not (self.rational and all(isinstance(arg.data, Fraction) for arg in args)):
            return None
        value = self.rational(*(arg.data for arg in args))
        if value is None:
            return None
        return constant(value, Type.BOOL if self.type is Type.BOOL else Type.REAL)

    def meaning(self, kind: str) -> Callable[..., Any]:
        """One of the meanings above, for a stage that cannot do without it."""
        if (found := getattr(self, kind)) is None:
            raise NotImplementedError(f"the operation {self.name} has no `{kind}` in ir/ops.py")
        return found

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Op:
    return OPS[name]


# The leaves. A constant's data is its value, and an input's is its name.
CONSTANT, INPUT = Op("constant", 0), Op("input", 0)


class Node:
    """An operation on operands. `data` is a constant, an input's name, a function or a fold."""

    __slots__ = ("__weakref__", "args", "data", "op", "type", "varies")
    op: Op
    args: tuple[Node, ...]
    data: Any
    type: Type
    varies: Varies

    def __add__(self, other: Operand) -> Node:
        return OPS["add"](self, other)

    def __radd__(self, other: Operand) -> Node:
        return OPS["add"](other, self)

    def __sub__(self, other: Operand) -> Node:
        return OPS["subtract"](self, other)

    def __rsub__(self, other: Operand) -> Node:
        return OPS["subtract"](other, self)

    def __mul__(self, other: Operand) -> Node:
        return OPS["multiply"](self, other)

    def __rmul__(self, other: Operand) -> Node:
        return OPS["multiply"](other, self)

    def __truediv__(self, other: Operand) -> Node:
        return OPS["divide"](self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return OPS["divide"](other, self)

    def __neg__(self) -> Node:
        return OPS["negative"](self)

    def __abs__(self) -> Node:
        return OPS["abs"](self)

    def __pow__(self, exponent: int) -> Node:
        if exponent < 0:
            return 1 / self**-exponent
        if exponent <= 1:
            return self if exponent else constant(1, self.type)
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __lt__(self, other: Operand) -> Node:
        return OPS["less"](self, other)

    def __le__(self, other: Operand) -> Node:
        return OPS["less_equal"](self, other)

    def __gt__(self, other: Operand) -> Node:
        return OPS["less"](other, self)

    def __ge__(self, other: Operand) -> Node:
        return OPS["less_equal"](other, self)

    def __and__(self, other: Node) -> Node:
        return OPS["and"](self, other)

    def __or__(self, other: Node) -> Node:
        return OPS["or"](self, other)

    def __invert__(self) -> Node:
        return OPS["not"](self)

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value; use where()")

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (self.op, self.args, self.data, self.type, self.varies)

    def __repr__(self) -> str:
        return f"<{self.op} {'' if self.data is None else self.data} {self.type.value}>"


_NODES: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


def make(op: Op, args: tuple[Node, ...], data: Hashable, type: Type, varies: Varies) -> Node:
    """The one node with these fields, without any simplification."""
    key = (op, args, data, type, varies)
    node = _NODES.get(key)
    if node is None:
        node = Node()
        node.op, node.args, node.data, node.type, node.varies = key
        with BUILDING:
            node = _NODES.setdefault(key, node)
    return node


@functools.lru_cache(maxsize=4096)
def constant(value: Number, type: Type = Type.REAL) -> Node:
    """An exact `Fraction`, an infinity, NaN or a truth value. Backends round it to `type`."""
    if type is Type.BOOL:
        value = bool(value)
    elif isinstance(value, float) and not math.isfinite(value):
        value = math.nan if math.isnan(value) else value
    else:
        value = Fraction(value)
    return make(CONSTANT, (), value, type, Varies.NEVER)


def restored(op: Op, args: tuple[Node, ...], data: Any, type: Type, varies: Varies) -> Node:
    """As `make`, for data that was stored: a NaN that is read back equals no other."""
    return constant(data, type) if op is CONSTANT else make(op, args, data, type, varies)


def variable(name: str, varies: Varies, type: Type = Type.REAL) -> Node:
    return make(INPUT, (), name, type, varies)


def is_constant(node: Node, value: Number) -> bool:
    return node.op is CONSTANT and node.data == value


def walk(outputs: Iterable[Node]) -> list[Node]:
    """Every node that the outputs need, each after its arguments, in a reproducible order."""
    order: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order[node] = None
        elif node not in order:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(order)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The operation of `node` on other arguments."""
    return node.op(*args, data=node.data) if args else node


def transform(outputs: Sequence[Node], visit: Callable[[Node, list[Any]], Any]) -> list[Any]:
    """Call `visit(node, its arguments' results)` once per node; return the outputs' results."""
    results: dict[Node, Any] = {}
    for node in walk(outputs):
        results[node] = visit(node, [results[arg] for arg in node.args])
    return [results[node] for node in outputs]


def substitute(outputs: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    return transform(outputs, lambda x, args: values[x] if x in values else rebuild(x, args))
