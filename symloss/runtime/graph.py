"""The expression graph that every formula is traced into and every target reads.

A formula's graph is over the real numbers (`Type.REAL`). Lowering rebuilds it in a floating-point
type from machine operations alone. Equal nodes are one object, so common subexpressions are shared
by construction, and `==` is identity: compare values with `equal`.
"""

import enum
import functools
import math
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from symloss.runtime.cache import BUILDING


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

    __hash__ = object.__hash__


_VARIES = [Varies(bits) for bits in range(4)]


type Number = int | float | Fraction
type Operand = Node | Number

# Operations that turn a row into one number.
REDUCTIONS = frozenset({"row_sum", "row_max", "row_rest", "balanced", "pick", "fold"})
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "times": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "minimum": min,
    "maximum": max,
}


class Node:
    """One operation. `data` is a constant's value, an input's name, a function or a fold."""

    __slots__ = ("__weakref__", "args", "data", "op", "type", "varies")
    op: str
    args: tuple[Node, ...]
    data: Any
    type: Type
    varies: Varies

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("divide", other, self)

    def __neg__(self) -> Node:
        return apply("negative", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __pow__(self, exponent: int) -> Node:
        if exponent < 0:
            return 1 / self**-exponent
        if exponent <= 1:
            return self if exponent else constant(1, self.type)
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __lt__(self, other: Operand) -> Node:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply("less_equal", other, self)

    def __and__(self, other: Node) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Node) -> Node:
        return apply("or", self, other)

    def __invert__(self) -> Node:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value; use where()")

    def __repr__(self) -> str:
        return f"<{self.op} {'' if self.data is None else self.data} {self.type.value}>"


_NODES: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


def make(op: str, args: tuple[Node, ...], data: Hashable, type: Type, varies: Varies) -> Node:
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
    """An exact `Fraction`, an infinity, NaN or a truth value. Targets round it to `type`."""
    if type is Type.BOOL:
        value = bool(value)
    elif isinstance(value, float) and not math.isfinite(value):
        value = math.nan if math.isnan(value) else value
    else:
        value = Fraction(value)
    return make("constant", (), value, type, Varies.NEVER)


def variable(name: str, varies: Varies, type: Type = Type.REAL) -> Node:
    return make("input", (), name, type, varies)


def is_constant(node: Node, value: Number) -> bool:
    return node.op == "constant" and node.data == value


def apply(op: str, *operands: Operand, data: Hashable = None) -> Node:
    """`op` of the operands, simplified. Python numbers take the type of the nodes beside them."""
    type = next(
        (x.type for x in operands if isinstance(x, Node) and x.type is not Type.BOOL), Type.REAL
    )
    args = tuple(x if isinstance(x, Node) else constant(x, type) for x in operands)
    simpler = _simplify(op, args, type)
    if simpler is not None:
        return simpler
    bits = 0
    for arg in args:
        bits |= arg.varies._value_
    varies = _VARIES[bits]
    if op in REDUCTIONS:
        varies &= Varies.BY_SAMPLE
    elif op in ("at_label", "others", "below_max"):
        varies |= Varies.BY_COLUMN
    if op in _COMPARISONS or op in ("and", "or", "not", "at_label"):
        type = Type.BOOL
    elif op == "convert":
        assert isinstance(data, Type)
        type = data
    elif op == "fold":
        type = args[data[1]].type  # type: ignore[index]
    return make(op, args, data, type, varies)


def _simplify(op: str, args: tuple[Node, ...], type: Type) -> Node | None:
    if not args:
        return None
    first, last = args[0], args[-1]
    # Folding floating-point constants exactly would defeat error-free transformations.
    if type is Type.REAL and all(isinstance(arg.data, Fraction) for arg in args):
        values = [arg.data for arg in args]
        if op in _COMPARISONS:
            return constant(_COMPARISONS[op](*values), Type.BOOL)
        if op in _ARITHMETIC and not (op == "divide" and values[1] == 0):
            return constant(_ARITHMETIC[op](*values))
    match op:
        case "add" | "subtract" if is_constant(last, 0):
            return first
        case "add" if is_constant(first, 0):
            return last
        case "subtract" if is_constant(first, 0):
            return -last
        case "multiply" | "times" | "divide" if is_constant(last, 1):
            return first
        case "multiply" | "times" | "divide" if type is Type.REAL and is_constant(first, 0):
            return first
        case "multiply" | "times" if type is Type.REAL and is_constant(last, 0):
            return last
        case "multiply" if is_constant(first, 1):
            return last
        case "times" if isinstance(first.data, Fraction) or isinstance(last.data, Fraction):
            return first * last
        case "negative" if first.op == "negative":
            return first.args[0]
        case "negative" | "abs" if first.op == "constant":
            return constant(_ARITHMETIC[op](first.data), type)
        case "abs" if first.op in ("negative", "abs"):
            return abs(first.args[0])
        case "row_sum" | "others" if is_constant(first, 0):
            return first
        case "pick" if Varies.BY_COLUMN not in first.varies:
            return first
        case "where" if first.op == "constant":
            return args[1] if first.data else last
        case "where" if args[1] is last:
            return last
        case "not" if first.op == "constant":
            return constant(not first.data, Type.BOOL)
        case "and" | "or" if "constant" in (first.op, last.op):
            known, other = (first, last) if first.op == "constant" else (last, first)
            return other if known.data == (op == "and") else known
    return None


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
    return apply(node.op, *args, data=node.data) if args else node


def transform(outputs: Sequence[Node], visit: Callable[[Node, list[Any]], Any]) -> list[Any]:
    """Call `visit(node, its arguments' results)` once per node; return the outputs' results."""
    results: dict[Node, Any] = {}
    for node in walk(outputs):
        results[node] = visit(node, [results[arg] for arg in node.args])
    return [results[node] for node in outputs]


def substitute(outputs: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    return transform(outputs, lambda x, args: values[x] if x in values else rebuild(x, args))
