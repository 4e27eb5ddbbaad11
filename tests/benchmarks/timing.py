"""Timing calls against one another, in processes that are confined to a number of cores."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

# Long enough for the previous contestant's idle workers to stop spinning.
_SETTLE_SECONDS = 0.012
_TURN_SECONDS = 0.02
_BATCH_SECONDS = 2e-4


def race(calls, rounds=3):
    """Seconds per call, by name. Contestants take turns, and each keeps its best turn's median."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            # Timing a slow loser again would change no ratio.
            if best[name] == float("inf") or best[name] < max(
                0.1, 2 * sorted(best.values())[:3][-1]
            ):
                time.sleep(_SETTLE_SECONDS)
                best[name] = min(best[name], _turn(call))
    return best


def _turn(call):
    times = [_batch(call, 1)]
    if times[0] > 2 * _TURN_SECONDS:
        return times[0]
    repeats, times = int(_BATCH_SECONDS / _batch(call, 1)) + 1, []
    deadline = time.perf_counter() + _TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(_batch(call, repeats))
    return statistics.median(times)


def _batch(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def cores():
    return sorted(os.sched_getaffinity(0))


def confined_to(allowed):
    """An executor of one fresh process. Every library sizes its pool by the cores that it has."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, allowed))
