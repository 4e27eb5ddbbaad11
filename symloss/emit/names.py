"""Names for a generated function's intermediate values, read off how each is computed."""

from collections.abc import Callable

from symloss.runtime.graph import Node, Type, is_constant
from symloss.runtime.operations import GUARDS

_NOUNS = {
    "add": "total",
    "subtract": "difference",
    "multiply": "product",
    "times": "term",
    "divide": "quotient",
    "where": "case",
    "abs": "magnitude",
    "sqrt": "root",
    "below_max": "shifted",
    "row_sum": "total",
    "row_rest": "rest",
    "at_label": "is_label",
}


def suggest_name(node: Node, name_of: Callable[[Node], str]) -> str:
    """`name_of` gives the name that an operand already has, or an empty string."""
    while node.op in (*GUARDS, "negative") and node.args[0].args:
        node = node.args[0]
    if node.op in GUARDS and (name := name_of(node.args[0])):
        return f"safe_{name}"
    args = [_unguarded(arg) for arg in node.args]
    names = [name_of(arg) or name_of(plain) for arg, plain in zip(node.args, args, strict=True)]
    return (
        _softmax_part(node.op, args)
        or _after_operands(node, args, names, name_of)
        or _NOUNS.get(node.op, "condition" if node.type is Type.BOOL else f"{node.op}_term")
    )


def _unguarded(node: Node) -> Node:
    return _unguarded(node.args[0]) if node.op in GUARDS else node


def _is_shifted_exp(node: Node) -> bool:
    return node.data == "exp" and _unguarded(node.args[0]).op == "below_max"


def _softmax_part(op: str, args: list[Node]) -> str | None:
    first, last = args[0], args[-1]
    if op == "subtract" and first.op == "below_max" and last.data == "log1p":
        return "log_softmax"
    if op == "divide" and last.op == "add" and _unguarded(last.args[1]).op == "row_rest":
        return "normaliser"
    if op == "multiply" and last.op == "divide":
        if first.op == "others" and _is_shifted_exp(_unguarded(first.args[0])):
            return "one_minus_softmax"
        return "softmax" if _is_shifted_exp(first) else None
    return None


def _after_operands(
    node: Node, args: list[Node], names: list[str], name_of: Callable[[Node], str]
) -> str | None:
    first, last = args[0], names[-1]
    inner = [name_of(arg) or name_of(_unguarded(arg)) for arg in first.args]
    match node.op:
        case "call" if not node.data.isidentifier():
            return node.data.partition("(")[0]
        case "call" if first.op == "negative" and inner[0]:
            return f"{node.data}_neg_{inner[0]}"
        case "call":
            return f"{node.data}_{names[0] or _NOUNS.get(first.op, 'term')}"
        case "subtract" if all(arg.op == "input" for arg in args):
            return f"{names[0]}_minus_{last}" if len("".join(names)) < 12 else "residual"
        case "subtract" if is_constant(first, 1) and last:
            return f"one_minus_{last}"
        case "divide" if is_constant(first, 1):
            return f"inverse_{last or ('length' if args[1].op == 'row_length' else 'total')}"
        case "multiply" if first is args[1]:
            return f"{last}_squared" if last else "square"
        case "row_sum" if first.op == "multiply" and all(inner):
            return "_dot_".join(inner)
        case "sqrt" if first.op == "row_sum":
            return "norm"
        case "equal" if names[0] and args[1].op == "constant" and args[1].data in (0, 1, 2):
            return f"{names[0]}_is_{args[1].data}"
        case "pick" if names[0]:
            return f"{names[0]}_at_label"
        case "others" if last:
            return f"other_{last}"
    return None
