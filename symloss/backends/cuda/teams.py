"""Merging the states of a team: some lanes of a warp, a block, or a cluster of blocks."""

from symloss.backends.cuda.device_primitives import (
    ClusterBarrier,
    Load,
    SharedMemory,
    Shuffle,
    Store,
)
from symloss.backends.cuda.elements import ELEMENTS
from symloss.backends.cuda.source import Folds, KernelSource

# Shared memory is double-buffered, with 8 bytes a side, so that an exchange needs only one barrier.
_PLACE = 16


class Teams:
    """Writes reductions across threads, in the shared memory that is not yet reserved."""

    def __init__(self, source: KernelSource) -> None:
        self.source, self._start = source, source.shared_bytes
        self._side = source.let(0)
        if source.block.cluster > 1:
            # No block may write to another that has not started.
            source.do(ClusterBarrier())

    def merge(self, folds: Folds, state: list[str], team: int) -> None:
        """Give each of `team` neighbouring threads the very same merge of all their states."""
        warp = self.source.block.warp
        self._merge_lanes(folds, state, min(team, warp), together=min(team, warp))
        if team > warp:
            self._exchange(folds, state, team // warp)
            self._merge_lanes(folds, state, min(team // warp, warp), together=warp)

    def _merge_lanes(self, folds: Folds, state: list[str], lanes: int, together: int) -> None:
        if lanes == 1:
            return
        source = self.source

        def state_of(lane: str) -> list[str]:
            return source.unpack(source.call(Shuffle(together), "lane", lane, *state), len(state))

        with source.loop(0, lanes.bit_length() - 1) as level:
            source.merge(folds, state, state_of(f"lane ^ (1 << {level})"))
        # Lanes have merged in different orders, and so may differ in their last bits.
        source.assign(state, state_of(f"lane & {-lanes}"))

    def _exchange(self, folds: Folds, state: list[str], warps: int) -> None:
        """Each warp writes its state to every block's shared memory. Lane i then reads warp i's."""
        source, (threads, warp, *_) = self.source, self.source.block
        types = [node.type for _, nodes in folds for node in nodes]
        blocks = warps * warp // threads
        source.shared_bytes = max(source.shared_bytes, self._start + len(types) * warps * _PLACE)

        def places(memory: str, slot: str) -> list[str]:
            first = source.let(f"{memory} + {self._start} + {self._side} + ({slot}) * {_PLACE}")
            return [f"{first} + {part * warps * _PLACE}" for part in range(len(types))]

        def read(slot: str) -> list[str]:
            pairs = zip(types, places(source.call(SharedMemory()), slot), strict=True)
            loads = ((Load(ELEMENTS[x.value], x, is_shared=True), place) for x, place in pairs)
            return [source.let(source.call(*load)) for load in loads]

        with source.when(f"lane < {blocks}"):
            memory = source.call(SharedMemory(), *["lane"] * (blocks > 1))
            own = f"((block & {blocks - 1}) * {threads} + thread) // {warp}"
            for type, value, place in zip(types, state, places(memory, own), strict=True):
                source.do(Store(ELEMENTS[type.value], type, is_shared=True), value, place)
        source.line(source.call(ClusterBarrier()) if blocks > 1 else "cuda.syncthreads()")
        source.assign(state, read(f"lane & {warps - 1}"))
        for first in range(warp, warps, warp):
            source.merge(folds, state, read(f"lane + {first}"))
        source.line(f"{self._side} ^= {_PLACE // 2}")
