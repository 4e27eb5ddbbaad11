"""Measuring cells: symloss, each peer and the memory floor, side by side on the same data."""

import dataclasses
import itertools
import math
import statistics

import peers
import timing
from cells import Data

# A cell this close to the floor is bound by memory, and no ratio is asked of it.
NEAR_FLOOR = 1.25


def measure(cell, seed, names):
    from floor import floor

    data = Data(cell, seed)
    calls = {"symloss": peers.symloss(data), "floor": floor(data)}
    calls["floor"]()
    expected, disagreeing = peers.results_of(calls["symloss"]), []
    for name in names:
        if call := peers.PEERS[name](data):
            calls[name] = call
            if not peers.agrees(expected, peers.results_of(call)):
                disagreeing.append(name)
    del expected
    seconds = timing.race(calls)
    fastest = min(seconds.keys() - {"symloss", "floor"}, key=seconds.get)
    return dataclasses.asdict(cell) | {
        "has_rows": data.signature.has_rows,
        "seconds": seconds,
        "fastest": fastest,
        "ratio": seconds[fastest] / seconds["symloss"],
        "floor": seconds["symloss"] / seconds["floor"],
        "disagreeing": disagreeing,
    }


def run(cells, seed, names):
    """Yield each cell's record. JAX cannot change its thread count, so each has its own process."""
    ordered = sorted(cells, key=lambda cell: -cell.threads)
    for threads, group in itertools.groupby(ordered, lambda cell: cell.threads):
        with timing.confined_to(timing.cores()[:threads]) as process:
            for cell in group:
                yield process.submit(measure, cell, seed, names).result()


def goal(record):
    return 3 if record["method"] == "value_and_grad" else 1


def loses(record):
    return record["ratio"] < goal(record) and record["floor"] > NEAR_FLOOR


def mean_ratio(records):
    return statistics.geometric_mean(x["ratio"] for x in records) if records else math.nan


def describe(record):
    shape = "×".join(map(str, record["shape"]))
    line = "{loss:23} {method:14} {dtype} {0:>13} {variant:10} {threads}t".format(shape, **record)
    line += f" {record['seconds']['symloss'] * 1e6:10.1f} µs {record['ratio']:6.2f}× "
    line += f"{record['fastest']:13} {record['floor']:5.2f}× floor"
    notes = [f"{name} DISAGREES" for name in record["disagreeing"]] + ["BELOW GOAL"] * loses(record)
    return "  ".join([line, *notes])
