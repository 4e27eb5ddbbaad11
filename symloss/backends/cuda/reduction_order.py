"""The order in which a team of threads reduces a row, in NumPy. A sum's last bits depend on it."""

import numpy as np

from symloss.backends.cuda.device_primitives import ThreadElements
from symloss.backends.cuda.row_passes import RUN
from symloss.backends.selfcheck.expected import Merge, State
from symloss.interpret.floats import merger
from symloss.ir.folds import Fold
from symloss.ir.graph import Type


def fold_in_team(
    lanes: ThreadElements,
    resident: bool,
    warp: int,
    fold: Fold,
    types: tuple[Type, ...],
    elements: State,
    columns: int,
) -> State:
    """Each thread reduces its own elements, then each warp its threads, then the team its warps."""
    merge, team = merger(fold, types), lanes.span // lanes.width
    shape = np.broadcast_shapes(*(x.shape for x in elements), (1, columns))
    if len(shape) == 3:
        # A fold over j, which one thread takes alone.
        lanes, team, resident = ThreadElements(1, 1, 1, 1), 1, False
    firsts, stride = lanes.width * np.arange(team), lanes.slots * lanes.span
    identity = [
        np.full((*shape[:-1], team), float(x), part.dtype)
        for x, part in zip(fold.identity, elements, strict=True)
    ]

    def step(start: int) -> State:
        places = start + firsts[:, None] + lanes.offsets
        taken = (np.broadcast_to(x, shape).take(places, axis=-1, mode="clip") for x in elements)
        padding = [x[..., None] for x in identity]
        return by_halves(merge, _where(places < columns, list(taken), padding))

    state = step(0) if resident else identity
    for start in () if resident else range(0, columns, stride * RUN):
        run = identity
        for column in range(start, min(start + stride * RUN, columns), stride):
            run = _where(column + firsts < columns, merge(run, step(column)), run)
        state = _where(start + firsts < columns, merge(state, run), state)

    warps = by_halves(merge, [x.reshape(*shape[:-1], -1, min(team, warp)) for x in state])
    state = [x[..., :warp] for x in warps]
    for first in range(warp, team // warp, warp):
        state = merge(state, [x[..., first : first + warp] for x in warps])
    return [x[..., None] for x in by_halves(merge, state)]


def by_halves(merge: Merge, state: State) -> State:
    """Reduce the last axis: its first half, its second half, and then the two."""
    half, is_odd = divmod(state[0].shape[-1], 2)
    if not half:
        return [x[..., 0] for x in state]
    if is_odd:
        parts = slice(half), slice(half, None)
        return merge(*(by_halves(merge, [x[..., part] for x in state]) for part in parts))
    both = by_halves(merge, [x.reshape(*x.shape[:-1], 2, half) for x in state])
    return merge([x[..., 0] for x in both], [x[..., 1] for x in both])


def _where(condition: np.ndarray, if_true: State, if_false: State) -> State:
    return [np.where(condition, *pair) for pair in zip(if_true, if_false, strict=True)]
