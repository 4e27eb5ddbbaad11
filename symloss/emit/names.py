"""Names for a generated function's intermediate values, read off how each is computed."""

from collections.abc import Callable, Sequence

from symloss.ir import ops
from symloss.ir.graph import Node, Op, Type, is_constant, walk

_WORDS = {ops.add: "_plus_", ops.subtract: "_minus_", ops.divide: "_over_"}
_WORDS |= {ops.multiply: "_times_", ops.times: "_times_"}
# Operands whose names have this many letters together are not spelt out.
_MAX_OPERANDS = 15


def suggest_name(node: Node, name_of: Callable[[Node], str]) -> str | None:
    """A name for what the value means. `name_of` gives an operand's, or an empty string."""
    inner = _inside_guards(node)
    if inner is not node and (name := name_of(inner)):
        return f"neg_{name}" if node.op is ops.negative else f"safe_{name}"
    if inner.op.is_guard and (name := name_of(inner.args[0])):
        return f"safe_{name}"
    args = [_unguarded(arg) for arg in inner.args]
    names = [name_of(arg) or name_of(plain) for arg, plain in zip(inner.args, args, strict=True)]
    return _softmax_part(inner.op, args) or _after_operands(inner, args, names, name_of)


def names_by_role(outputs: Sequence[Node], roles: Sequence[str]) -> dict[Node, str]:
    """For values with no meaning of their own: the output that each is, or is a part of."""
    names: dict[Node, str] = {}
    for output, role in zip(outputs, roles, strict=True):
        whole = _inside_guards(output)
        for node in walk([output]):
            noun = (_inside_guards(node).op.noun or "value") if node.args else ""
            is_whole = _inside_guards(node) is whole
            own = role if is_whole else f"{role}_{'test' if node.type is Type.BOOL else 'part'}"
            names[node] = f"common_{noun}" if node in names and not is_whole else own
    return names


def _inside_guards(node: Node) -> Node:
    while (node.op.is_guard or node.op is ops.negative) and node.args[0].args:
        node = node.args[0]
    return node


def _unguarded(node: Node) -> Node:
    return _unguarded(node.args[0]) if node.op.is_guard else node


def _is_shifted_exp(node: Node) -> bool:
    return node.data == "exp" and _unguarded(node.args[0]).op is ops.below_max


def _softmax_part(op: Op, args: list[Node]) -> str | None:
    first, last = args[0], args[-1]
    if op is ops.subtract and first.op is ops.below_max and last.data == "log1p":
        return "log_softmax"
    if op is ops.divide and last.op is ops.add and _unguarded(last.args[1]).op is ops.row_rest:
        return "normaliser"
    if op is ops.multiply and last.op is ops.divide:
        if first.op is ops.others and _is_shifted_exp(_unguarded(first.args[0])):
            return "one_minus_softmax"
        return "softmax" if _is_shifted_exp(first) else None
    return None


def _after_operands(
    node: Node, args: list[Node], names: list[str], name_of: Callable[[Node], str]
) -> str | None:
    first, last = args[0], names[-1]
    inner = [name_of(arg) or name_of(_unguarded(arg)) for arg in first.args]
    match node.op:
        case ops.CALL if not node.data.isidentifier():
            return node.data.partition("(")[0]
        case ops.CALL if first.op is ops.negative and inner[0]:
            return f"{node.data}_neg_{inner[0]}"
        case ops.CALL:
            return f"{node.data}_{names[0] or first.op.noun or 'term'}"
        case ops.add | ops.subtract | ops.multiply | ops.times | ops.divide if (
            all(names) and first is not args[1] and len("".join(names)) < _MAX_OPERANDS
        ):
            return _WORDS[node.op].join(names)
        case ops.subtract if all(arg.op is ops.INPUT for arg in args):
            return "residual"
        case ops.add | ops.subtract if is_constant(first, 1) and last:
            return f"one{_WORDS[node.op]}{last}"
        case ops.divide if is_constant(first, 1):
            return f"inverse_{last or ('length' if args[1].op is ops.ROW_LENGTH else 'total')}"
        case ops.multiply if first is args[1]:
            return f"{last}_squared" if last else "square"
        case ops.row_sum if first.op is ops.multiply and all(inner):
            return "_dot_".join(inner)
        case ops.sqrt if first.op is ops.row_sum:
            return "norm"
        case ops.equal if names[0] and args[1].op is ops.CONSTANT and args[1].data in (0, 1, 2):
            return f"{names[0]}_is_{args[1].data}"
        case ops.pick if names[0]:
            return f"{names[0]}_at_label"
        case ops.at_j if last:
            return f"{last}_j"
        case ops.others if last:
            return f"other_{last}"
    return None
