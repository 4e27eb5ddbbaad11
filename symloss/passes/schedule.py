"""The passes that a program makes over a row, and which values it keeps from one to the next."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from symloss.ir import ops
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, variable, walk
from symloss.passes.program import Program
from symloss.passes.runtime_checks import RuntimeCheck

# A value that takes more operations than this is stored and loaded rather than computed again.
_CHEAP = 3


@dataclass(eq=False)
class Pass:
    """One loop over the columns."""

    # Each fold, with the state that an element starts as.
    folds: list[tuple[Fold, tuple[Node, ...]]] = field(default_factory=list)
    # The positions, among the program's derivatives, of the rows that it writes.
    writes: list[int] = field(default_factory=list)
    checks: list[RuntimeCheck] = field(default_factory=list)
    # Values that it stores for later passes, and those that it loads from earlier ones.
    saves: list[Node] = field(default_factory=list)
    loads: list[Node] = field(default_factory=list)
    # Values that it reads which are the same in every column.
    uniform: list[Node] = field(default_factory=list)
    # The inputs that it reads, and the number of operations that it computes.
    reads: list[Node] = field(default_factory=list)
    size: int = 0


@functools.cache
def schedule(program: Program) -> list[Pass]:
    """Everything is done in the first pass that has all the folds it depends on."""
    depth: dict[Node, int] = {}
    for node in walk(program.outputs + program.checked):
        depth[node] = max((depth[arg] for arg in node.args), default=0) + (node.op is ops.FOLD)
    rows = {i: x for i, x in enumerate(program.derivatives) if program.fills_row[i]}
    folds = {(x.data[0], x.args): depth[x] - 1 for x in depth if x.op is ops.FOLD}
    checks = [x for x in program.checks if Varies.BY_COLUMN in x.node.varies]
    ends = (*rows.values(), *(check.node for check in checks))
    last = max((*folds.values(), *map(depth.__getitem__, ends)), default=-1)
    passes: list[Pass] = []
    computed_in: dict[Node, Pass] = {}
    for level in range(last + 1):
        current = Pass(
            [fold for fold, at in folds.items() if at == level],
            [i for i, row in rows.items() if depth[row] == level],
        )
        roots = [
            *(x for _, state in current.folds for x in state),
            *(rows[i] for i in current.writes),
        ]
        # A check waits for a pass that has its inputs at hand.
        at_hand = set(walk(roots))
        for check in [x for x in checks if depth[x.node] <= level]:
            if level == last or at_hand.issuperset(x for x in walk([check.node]) if _is_row(x)):
                checks.remove(check)
                current.checks.append(check)
                roots.append(check.node)
        for node in _place(roots, current, computed_in):
            computed_in.setdefault(node, current)
        passes.append(current)
    return passes


def _is_row(node: Node) -> bool:
    return node.op is ops.INPUT and Varies.BY_COLUMN in node.varies


def _place(roots: Iterable[Node], current: Pass, computed_in: dict[Node, Pass]) -> list[Node]:
    """Decide where the pass gets each value that it needs; return those that it computes."""
    computed, seen, stack = [], set(), list(roots)
    while stack:
        node = stack.pop()
        if node in seen or node.op is ops.CONSTANT:
            continue
        seen.add(node)
        if Varies.BY_COLUMN not in node.varies:
            current.uniform.append(node)
        elif (
            node in computed_in and node.type is not Type.BOOL and not _is_cheap(node, computed_in)
        ):
            current.loads.append(node)
            if node not in computed_in[node].saves:
                computed_in[node].saves.append(node)
        elif node.op is ops.INPUT:
            current.reads.append(node)
        elif node.op is not ops.at_label:
            current.size += 1
            computed.append(node)
            stack += node.args
    return computed


def _is_cheap(node: Node, computed_in: dict[Node, Pass]) -> bool:
    """Whether a few operations make it from the inputs and from what is saved already."""
    cost, seen, stack = 0, set(), [node]
    while stack and cost <= _CHEAP:
        x = stack.pop()
        if x in seen or x not in computed_in:
            continue
        seen.add(x)
        if x not in computed_in[x].saves:
            cost += x.op.cost * bool(x.args)
            stack += x.args
        elif x is node:
            return False
    return cost <= _CHEAP


def merge_graph(fold: Fold, state: Sequence[Node]) -> tuple[list[Node], list[Node], list[Node]]:
    """Inputs for two states like this one, and their merge."""
    left, right = (
        [variable(f"[{side} {i}]", Varies.BY_ELEMENT, x.type) for i, x in enumerate(state)]
        for side in ("left", "right")
    )
    return left, right, list(fold.merge(left, right))
