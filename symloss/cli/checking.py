"""`symloss check`."""

import functools
import importlib
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from symloss.build import workers
from symloss.build.build_cache import build_cached
from symloss.build.pipeline import Progress
from symloss.build.sources import Entry
from symloss.check import gpu
from symloss.check.reductions import verify_sums
from symloss.check.references import References
from symloss.check.results import Checks, worst
from symloss.check.verify import verify
from symloss.cli import naming, terminal
from symloss.derive.derivation import derive

_DTYPES = ("float32", "float64")
_REFERENCES = ("definition", "finite differences", "closed form", "sums")
_COLOURS = {"full": "green", "absolute": "yellow", "fails": "bold red"}


def check_losses(arguments: Sequence[str], seed: int, on_gpu: bool) -> bool:
    """Says whether all passed."""
    if on_gpu:
        gpu.require()
    entries = naming.resolve_losses(arguments) if arguments else naming.catalogue()
    with terminal.progress() as progress:
        finished = workers.run(
            functools.partial(_check, seed=seed, on_gpu=on_gpu), entries, progress
        )
        outcomes = sorted(finished, key=lambda pair: entries.index(pair[0]))
    checked = [(entry, x.result) for entry, x in outcomes if isinstance(x, workers.Done)]
    if checked:
        terminal.console().print(_table(checked))
    for entry, checks in checked:
        if checks.grade != "full":
            kind = "error" if checks.grade == "fails" else "note"
            terminal.say(kind, f"{entry.location}: {entry.name}: {checks.message}")
    for _, outcome in outcomes:
        if isinstance(outcome, workers.Failed):
            terminal.say("error", outcome.message)
    passed = sum(checks.grade != "fails" for _, checks in checked)
    terminal.console().print(f"\n{passed} of {len(entries)} passed.")
    return passed == len(entries)


def _check(entry: Entry, progress: Progress, seed: int, on_gpu: bool) -> Checks:
    """Run the kernel that a user would get, whatever an earlier build recorded about it."""
    (definition,) = entry.definitions
    if entry.source.target == naming.CATALOGUE:
        kernel = getattr(importlib.import_module("symloss_kernels"), entry.name)
    else:
        built = build_cached(definition, progress)
        if built.checks.grade == "fails":
            return built.checks
        kernel = built.kernel
    progress("checking on the GPU" if on_gpu else "checking on this machine")
    kernel, references = gpu.moving(kernel) if on_gpu else kernel, References(derive(definition))
    return Checks((*verify(kernel, references, seed).results, *verify_sums(kernel, references)))


def _table(checked: Sequence[tuple[Entry, Checks]]) -> Table:
    # Short headings on two lines, so that the table fits a terminal of 80 columns.
    table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 1))
    for heading in ("loss", "dtype", "defi-\nnition", "finite\ndiffs", "closed\nform", "sums"):
        table.add_column(heading, overflow="fold")
    for heading in ("points\ncompared", "stand-\nins", "unre-\nsolved"):
        table.add_column(heading, justify="right")
    table.add_column("whole\nrange")
    for entry, checks in checked:
        for dtype in _DTYPES:
            results = [x for x in checks.results if x.dtype == dtype]
            grades = ([x.grade for x in results if x.against == kind] for kind in _REFERENCES)
            table.add_row(
                entry.name,
                dtype,
                *(Text(worst(x), _COLOURS[worst(x)]) if x else "-" for x in grades),
                f"{sum(x.compared for x in results):,}",
                f"{sum(x.stand_ins for x in results):,}",
                f"{sum(x.unresolved for x in results):,}",
                "yes" if all(x.whole_range for x in results) else "no",
            )
    return table
