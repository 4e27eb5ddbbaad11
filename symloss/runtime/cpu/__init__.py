"""The CPU target.

`block` and `rows` write the vector code of a program for one chunk of clean, contiguous samples,
in loops that `stages` keeps short.
`driver`, `threads` and `entry`, compiled once for all kernels, cut a call into such chunks, staging
other input through `movers`. `job` describes a call to them, and `planning` runs it.
"""

from symloss.runtime.cpu.block import assembly
from symloss.runtime.cpu.entry import entry_points
from symloss.runtime.cpu.planning import Plan

__all__ = ["Plan", "assembly", "entry_points"]
