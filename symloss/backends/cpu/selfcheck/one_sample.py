"""The self-checks of the machine code behind `kernel.jit`, other than its blocks."""

import ctypes

import numpy as np

from symloss.backends.cpu.jit.runner import HELP, RUN, Step, address_of
from symloss.backends.cpu.reading import Reading
from symloss.backends.cpu.records import CHUNK, Chunk, Problem, View
from symloss.backends.cpu.row_loops import Direction
from symloss.backends.cpu.selfcheck.blocks import BlockCheck
from symloss.backends.selfcheck.expected import require_same
from symloss.passes.program import Program
from symloss.passes.validation import WEIGHT

_BLOCK = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)
_TICKET = 77
# For each block in turn, its problems and whether it flags. Then what must be called, in order.
_SCRIPTS = (
    ([(0, 0)], [Step.FAST]),
    ([(0, 1), (0, 0)], [Step.FAST, Step.WIDE]),
    ([(Problem.INVALID, 1)], [Step.FAST, Step.REFUSE]),
    ([(Problem.NEEDS_GENERAL, 0), (0, 1), (0, 1)], [Step.FAST, Step.GENERAL, Step.WIDE, Step.ARB]),
)


def _words(address: int, count: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_int64 * count).from_address(address), np.int64)


def check_run(address: int) -> None:
    for replies, steps in _SCRIPTS:
        _check_script(address, list(replies), steps)


def _check_script(address: int, replies: list[tuple[int, int]], steps: list[Step]) -> None:
    """Run a sample of five columns on blocks that only give these replies."""
    called, seen = [], []

    def reply(step: int, record: int) -> float:
        words = _words(record, len(Chunk._fields))
        chunk = Chunk(*CHUNK.unpack(words.tobytes()))
        called.append(step)
        seen.append([*_words(chunk.views, 2 * len(View._fields)), *chunk[1:5], chunk.scratch != 0])
        words[[Chunk._fields.index(x) for x in ("problems", "flagged_count")]] = replies.pop(0)
        return 0.0

    blocks = [_BLOCK(lambda record, step=step: reply(step, record)) for step in range(Step.ARB)]
    slots = np.zeros((Step.ARB, 3), np.int64)

    @HELP
    def help(step: int, addresses: int, columns: int, answer: int) -> None:
        if step < Step.ARB:
            slots[step] = address_of(blocks[step]), 8, 8
        else:
            called.append(step)
        _words(answer, 1)[0] = _TICKET * (step == Step.REFUSE)

    layout, operands, sink = np.array([[0, 4, 4], [8, 0, 8]]), np.array([100, 200]), np.array([0])
    site = np.array([address, address_of(help), 300, slots.ctypes.data, layout.ctypes.data, 2])
    failed = RUN(address)(site.ctypes.data, Step.FAST, operands.ctypes.data, 5, sink.ctypes.data)
    is_refused = Step.REFUSE in steps
    require_same("the order of a sample's blocks", called, steps)
    require_same(
        "a sample's chunk", seen, [[100, 20, 4, 0, 200, 8, 8, 0, 300, 1, 5, 1, 1]] * len(seen)
    )
    require_same("a sample's outcome", [failed, *sink], [is_refused, _TICKET * is_refused])


class InlineCheck:
    """Runs an inlined fast path in a loop, and compares with the interpreter."""

    def __init__(self, program: Program) -> None:
        check = BlockCheck(program, Reading(Direction.ALONG))
        self.program, self.name = program, f"{check.name}, inlined,"
        self.samples, self.right, _ = next(x for x in check.trials if not x.is_weighted)
        self.is_exercised = bool(self.right.telling.any())

    def run(self, address: int) -> None:
        everything = np.arange(self.samples.count)
        # A loop of one sample takes the scalar code.
        for chosen in (everything, *everything[:, None]):
            self._compare(address, chosen)

    def _compare(self, address: int, chosen: np.ndarray) -> None:
        program, right, dtype = self.program, self.right, np.dtype(self.program.type.value)
        arrays = [self.samples.arrays[x.name][chosen, 0] for x in program.arrays if x != WEIGHT]
        table = np.zeros((len(arrays) + len(right.results), len(chosen)), dtype)
        table[: len(arrays)] = arrays
        # The runner's stand-in answers with numbers that no loss gives, and never the same twice.
        answers: dict[bytes, list[float]] = {}

        @RUN
        def run(site: int, first: int, addresses: int, columns: int, sink: int) -> int:
            scalar = np.ctypeslib.as_ctypes_type(dtype)
            operands = [scalar.from_address(int(x)) for x in _words(addresses, len(table) + 1)]
            for position, operand in enumerate(operands[len(arrays) + 1 :]):
                operand.value = -(7654321 - len(answers) * len(table) - position)
            values = np.array([x.value for x in operands], dtype)
            answers[values[len(arrays) + 1 :].tobytes()] = list(values[: len(arrays) + 1])
            return 0

        site, sink = np.array([address_of(run)]), np.array([0])
        numbers = np.array([self.samples.numbers[name] for name in program.numbers], dtype)
        loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(address)
        loop(*(x.ctypes.data for x in (site, sink, table, numbers)), len(chosen))

        results = table[len(arrays) :].T
        handed = [answers.get(x.tobytes()) for x in results]
        is_handed = np.array([x is not None for x in handed])
        given = np.c_[table[: len(arrays)].T, np.ones(len(chosen))][is_handed]
        found = np.reshape([x for x in handed if x is not None], given.shape)
        require_same(f"what {self.name} hands on", found, given)
        must_hand = (~right.valid | right.flag | (not self.is_exercised))[chosen]
        is_free = ~right.accepted[chosen] & ~must_hand
        require_same(f"the checks of {self.name}", is_handed[~is_free], must_hand[~is_free])
        require_same(self.name, results[~is_handed], np.hstack(right.results)[chosen][~is_handed])
