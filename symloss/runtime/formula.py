"""Every generated module of format 1 imports this one first, and so learns that it is stale."""

from symloss.ir.serialise import require_format

require_format(1)
