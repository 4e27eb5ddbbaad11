"""The intermediate representation: graphs of operations, and formulas made of them."""

# Python's operators on nodes look their operations up in this table.
from symloss.ir import ops as ops
