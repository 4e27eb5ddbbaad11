"""`symloss generate`."""

import collections
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from symloss.build.config import configure
from symloss.build.inputs import Inputs
from symloss.build.mistakes import shown
from symloss.cli import terminal
from symloss.errors import SymlossError


@dataclass(frozen=True)
class Request:
    sources: list[str]
    out: Path | None
    reports: Path | None
    check: bool

    def run(self, inputs: Inputs | None = None) -> bool:
        """Says whether the outputs are up to date now."""
        start, inputs = time.perf_counter(), inputs or Inputs()
        config = configure(self.sources, self.out, self.reports, inputs)

        from symloss.build.generate import find_stale, generate

        counts: collections.Counter[str] = collections.Counter()
        with terminal.progress() as progress:
            events = (
                find_stale(config, inputs) if self.check else generate(config, inputs, progress)
            )
            for event in events:
                terminal.say(event.kind, event.text)
                counts[event.kind] += 1
        if counts["error"]:
            kept = "" if self.check else "; the last good outputs stay, and nothing was removed"
            terminal.say("error", f"{shown(config.out)} is not up to date{kept}")
        elif counts["stale"]:
            terminal.say("error", "outputs are stale; run this command without --check")
        else:
            terminal.say(
                "done", f"in {time.perf_counter() - start:.1f} s: {shown(config.out)} is up to date"
            )
        return not (counts["error"] or counts["stale"])

    def watch(self) -> NoReturn:
        from symloss.build.watch import watch

        # Arguments that are wrong from the start end the command.
        configure(self.sources, self.out, self.reports, Inputs())
        try:
            watch(self._run_and_survive, on_crash=lambda message: terminal.say("error", message))
        finally:
            terminal.console().show_cursor()  # A run that is cut short leaves it hidden.

    def _run_and_survive(self) -> Inputs:
        inputs = Inputs()
        try:
            self.run(inputs)
        except (SymlossError, OSError) as error:
            terminal.say("error", str(error))
        terminal.say("watching", "for changes; Ctrl-C stops")
        return inputs
