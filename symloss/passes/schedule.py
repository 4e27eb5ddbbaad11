"""The passes that a program makes over a row, and which values it keeps from one to the next."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from symloss.ir import ops
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, constant, variable, walk
from symloss.passes.program import Program
from symloss.passes.runtime_checks import RuntimeCheck

# A value that takes more operations than this is stored and loaded rather than computed again.
_CHEAP = 3
_OVER_J = (ops.FOLD_OVER_J, ops.SCAN)
FOLDING = (ops.FOLD, *_OVER_J)


@dataclass(eq=False)
class Pass:
    """One loop over the columns."""

    # The scans and the folds over j that run before it. They read saved rows, and save their own.
    over_j: list[Node] = field(default_factory=list)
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
        depth[node] = max((depth[arg] for arg in node.args), default=0) + (node.op in FOLDING)
    rows = {i: x for i, x in enumerate(program.derivatives) if program.fills_row[i]}
    folds = {(x.data[0], x.args): depth[x] - 1 for x in depth if x.op is ops.FOLD}
    checks = [x for x in program.checks if Varies.BY_COLUMN in x.node.varies]
    ends = (*rows.values(), *(check.node for check in checks))
    last = max((*folds.values(), *map(depth.__getitem__, ends)), default=-1)
    passes: list[Pass] = []
    computed_in: dict[Node, Pass] = {}
    for level in range(last + 1):
        current = Pass(
            [x for x in depth if x.op in _OVER_J and depth[x] == level],
            [fold for fold, at in folds.items() if at == level],
            [i for i, row in rows.items() if depth[row] == level],
        )
        roots = [
            *(x for _, state in current.folds for x in state),
            *(rows[i] for i in current.writes),
        ]
        following = (x for x in depth if x.op in _OVER_J and depth[x] == level + 1)
        saved = {x for step in passes for x in step.saves}
        operands = dict.fromkeys(x for node in following for x in operands_of(node))
        current.saves = [x for x in operands if x.op not in _OVER_J and x not in saved]
        roots += current.saves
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


def state_of(reduction: Node) -> tuple[Node, ...]:
    return reduction.args[: len(reduction.data[0].identity)]


def as_saved(node: Node) -> Node:
    """Saved rows are of numbers."""
    return ops.where(node, constant(1, Type.FLOAT32), 0) if node.type is Type.BOOL else node


@functools.lru_cache(maxsize=1024)
def operands_of(reduction: Node) -> list[Node]:
    """The rows that a scan or a fold over j reads."""
    seen, stack, rows = set(), list(reduction.args), []
    while stack:
        if (node := stack.pop()) not in seen and node.op is not ops.CONSTANT:
            seen.add(node)
            if Varies.BY_J in node.varies:
                stack += node.args
            else:
                rows.append(as_saved(node))
    return rows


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
        elif node.op in _OVER_J:
            current.loads.append(node)
        elif (
            node in computed_in and node.type is not Type.BOOL and not _is_cheap(node, computed_in)
        ):
            current.loads.append(node)
            if node not in computed_in[node].saves:
                computed_in[node].saves.append(node)
        elif node.op is ops.INPUT:
            current.reads.append(node)
        elif node.op not in (ops.at_label, ops.POSITION):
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
