"""Finding a definition's own variables among the nodes of its formula.

The rewrites change how a variable is computed, so it is recognised by its values.
"""

import numpy as np

from symloss.accuracy.bound import certified
from symloss.accuracy.points import sample_points
from symloss.check.references import References
from symloss.ir.formula import Formula
from symloss.ir.graph import Node, Type, Varies, walk

_SAMPLES = 16
_SHARE = 0.25
_COLUMNS = 3


def variable_names(formula: Formula, references: References) -> dict[Node, str]:
    if not references.derivation.definition.variables:
        return {}
    batches = sample_points(references.stable, Type.FLOAT64, 0, _SHARE, long_rows=False)
    points = min(batches, key=lambda x: abs(x.columns - _COLUMNS))
    points = points[np.flatnonzero(points.ordinary)[:_SAMPLES]]
    nodes = [x for x in walk(formula.nodes) if x.args and x.type is Type.REAL and not x.op.is_guard]
    nodes = [x for x in nodes if Varies.BY_J not in x.varies]
    variables = references.variables(points)
    return {
        node: name
        for node, found in zip(nodes, certified(nodes, points), strict=True)
        for name, (wanted,) in variables.items()
        if _agree(found, wanted)
    }


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape:
        return False
    known = np.isfinite(a) & np.isfinite(b)
    return bool(known.mean() > 0.5 and np.allclose(a[known], b[known], rtol=1e-13, atol=0))
