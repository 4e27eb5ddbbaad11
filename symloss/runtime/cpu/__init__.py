"""The CPU target.

`block` and `rows` write the vector code of a program for one chunk of clean, contiguous samples, in
loops that `reading` chooses and `stages` keeps short; `watching` notices what a hopeful program
cannot handle. `driver` and `threads`, compiled once for all kernels, cut a call into such chunks,
staging other input through `movers`. `job` describes a call to them, and `planning` prepares it.
Python reaches them through the built-ins of `entry`, which `layouts` and `launch` write.
No module is used or cached before it has passed its `selfcheck`.
"""

from symloss.runtime.cpu.block import assembly
from symloss.runtime.cpu.entry import entry_points
from symloss.runtime.cpu.planning import Plan

__all__ = ["Plan", "assembly", "entry_points"]
