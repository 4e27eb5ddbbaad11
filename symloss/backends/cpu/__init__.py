"""The CPU backend.

A call's samples are cut into tasks, which threads claim, and each task into chunks that fit in the
cache. A block is the machine code that computes one program on one contiguous chunk.

- Compiled for each program: `block` writes the vector loop over samples; `row_loops`, `across` and
  `along` write the loops over a row; `reading` chooses among those; `fission` splits long loop
  bodies; `check_writer` writes the run-time checks of the fast path.
- Compiled once for all kernels: `task_loop` runs tasks and chunks, on the workers of `threads` or
  `team`; `layouts` finds a call's plan, and `launch` runs it. `entry` makes these callable from
  Python. `converters` copy input that a block cannot read in place.
- In Python, once for each combination of shapes, dtypes and options: `planning` makes a plan, and
  `job` packs it into the structs of `records`.

No machine code is used or cached before it has passed its `selfcheck`.
"""

from symloss.backends.cpu.block import assembly
from symloss.backends.cpu.entry import entry_points
from symloss.backends.cpu.planning import Plan

__all__ = ["Plan", "assembly", "entry_points"]
