"""Loop fission: a long loop body is split into short loops (stages) over the same few vectors.

A core's out-of-order window holds only a hundred or so operations. In a long body those all belong
to one dependency chain. In a short one they belong to several iterations, which run in parallel.
"""

from collections.abc import Callable, Collection, Sequence

from llvmlite import ir

from symloss.backends.cpu.code import Word
from symloss.backends.cpu.records import CACHE_LINE
from symloss.backends.cpu.simd import RUN, SIZES, Simd, State
from symloss.backends.llvm_printer import SCALARS
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies, walk
from symloss.passes.schedule import FOLDING

# The longest dependency chain of a stage, in cycles. It may be longer where there is independent
# work to overlap it with: in vectors of two registers, or in a large formula.
_LONGEST_CHAIN = 40
_LONGEST_FILLED_CHAIN = 56
_LARGE_FORMULA = 50
_MOST_OPERATIONS = 64
# Beyond so many operations, stages gain little and take seconds to compile.
_LARGEST_STAGED = 1000
_FETCHED = (ops.INPUT, ops.pick, ops.at_label, ops.POSITION, ops.at_j, *FOLDING)

type Known = dict[Node, ir.Value]


class Stages:
    """The stages of a loop that computes `outputs` for at most `RUN` vectors.

    The index advances by `step`, along the axis `varies`. `given` nodes are loaded, not computed.
    """

    def __init__(
        self,
        simd: Simd,
        step: int,
        outputs: Sequence[Node],
        varies: Varies,
        given: Collection[Node] = (),
    ) -> None:
        self._simd, self._step = simd, step
        nodes = _deepest_first(outputs, varies, given)
        widest = max((SIZES.get(node.type, 1) for node in nodes), default=1)
        self._size = simd.width * max(widest, 4)
        is_filled = self._size > CACHE_LINE or len(nodes) > _LARGE_FORMULA
        longest = _LONGEST_FILLED_CHAIN if is_filled else _LONGEST_CHAIN
        self._saves, self._slots = _saves(_cut(nodes, longest), outputs)
        room = len(set(self._slots.values())) * RUN * self._size
        self._memory = simd.code.aligned(room, CACHE_LINE)

    @property
    def exist(self) -> bool:
        return bool(self._saves)

    def sweep(
        self,
        start: Word,
        stop: Word,
        state: State,
        evaluate: Callable[[Word, Known, list[Node]], list[ir.Value]],
        advance: Callable[[Word, Known, State], State],
    ) -> State:
        """Write the loops. `advance` writes the last stage's body, and `evaluate` the others'.

        Both get the index and the values that earlier stages have saved.
        """
        simd = self._simd
        in_slots: dict[int, Node] = {}

        def saved(index: Word) -> Known:
            return {node: self._load(node, index) for node in in_slots.values()}

        for saves in self._saves:
            with simd.code.loop(start, stop, self._step) as index:
                for node, value in zip(saves, evaluate(index, saved(index), saves), strict=True):
                    stored = simd.bits(value) if node.type is Type.BOOL else value
                    self._address(node, index).store(stored)
            in_slots.update((self._slots[node], node) for node in saves)
        return simd.code.carry(
            start, stop, self._step, state, lambda index, old: advance(index, saved(index), old)
        )

    def _load(self, node: Node, index: Word) -> ir.Value:
        if node.type is Type.BOOL:
            return self._simd.mask(self._address(node, index)[0])
        return self._address(node, index).load(self._simd.shaped(SCALARS[node.type]))

    def _address(self, node: Node, index: Word) -> Word:
        return self._memory + (index // self._step % RUN + self._slots[node] * RUN) * self._size


def _deepest_first(outputs: Sequence[Node], varies: Varies, given: Collection[Node]) -> list[Node]:
    """Order the operations so that each comes just before its use, and few live across stages."""
    depth: dict[Node, int] = {}
    for node in walk(outputs):
        computed = varies in node.varies and node.op not in _FETCHED and node not in given
        depth[node] = 1 + max(map(depth.__getitem__, node.args)) if computed else 0
    order: dict[Node, None] = {}
    stack = [(node, False) for node in sorted(outputs, key=depth.__getitem__)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order[node] = None
        elif depth[node] and node not in order:
            stack.append((node, True))
            stack.extend((arg, False) for arg in sorted(node.args, key=depth.__getitem__))
    return list(order)


def _cut(nodes: Sequence[Node], longest_chain: int) -> dict[Node, int]:
    """The stage of each node."""
    if len(nodes) > _LARGEST_STAGED:
        return dict.fromkeys(nodes, 0)
    stage_of: dict[Node, int] = {}
    finish: dict[Node, int] = {}
    stage = 0
    for node in nodes:
        latency = node.op.latency
        start = max(finish.get(arg, 0) for arg in node.args)
        if start + latency > longest_chain or len(finish) == _MOST_OPERATIONS:
            stage, start, finish = stage + 1, 0, {}
        stage_of[node], finish[node] = stage, start + latency
    # A short remainder is not worth a loop of its own.
    if stage and max(finish.values()) < longest_chain // 3:
        stage_of |= dict.fromkeys(finish, stage - 1)
    return stage_of


def _saves(
    stage_of: dict[Node, int], outputs: Sequence[Node]
) -> tuple[list[list[Node]], dict[Node, int]]:
    """The values that each stage spills for later ones, and their slots, which are reused."""
    last_read = {arg: stage for node, stage in stage_of.items() for arg in node.args}
    last_read |= dict.fromkeys(outputs, max(stage_of.values(), default=0))
    saves: dict[int, list[Node]] = {}
    slots: dict[Node, int] = {}
    busy_until: dict[int, int] = {}
    for node, stage in stage_of.items():
        # An operation on loaded values alone is cheaper to recompute than to spill.
        if stage < last_read[node] and any(arg in stage_of for arg in node.args):
            free = (slot for slot, until in busy_until.items() if until < stage)
            slots[node] = next(free, len(busy_until))
            busy_until[slots[node]] = last_read[node]
            saves.setdefault(stage, []).append(node)
    return list(saves.values()), slots
