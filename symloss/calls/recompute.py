"""The last resort: samples that are still flagged in twice the precision are evaluated in Arb."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symloss.calls.argument_checks import Call
from symloss.errors import AccuracyError
from symloss.interpret import exact
from symloss.ir.formula import Formula
from symloss.ir.graph import Varies, walk
from symloss.passes.program import real_outputs
from symloss.passes.scaling import Scales
from symloss.passes.validation import WEIGHT

_BATCH_ELEMENTS = 4096
# Its pairs take some seconds in Arb, and a gigabyte.
_LONGEST_PAIRED_ROW = 300


def recompute_in_arb(
    formula: Formula, call: Call, scales: Scales, samples: Sequence[int], results: Sequence[Any]
) -> float:
    """Write these samples' exact results into the per-sample arrays; return the sum of their terms.

    Samples are counted in C order.
    """
    has_pairs = any(Varies.BY_J in x.varies for x in walk(real_outputs(formula, call.method)))
    if has_pairs and call.columns > _LONGEST_PAIRED_ROW:
        raise AccuracyError(
            f"{call.signature.name} cannot vouch for row {samples[0]} in twice the precision, and "
            f"certified arithmetic takes all pairs of up to {_LONGEST_PAIRED_ROW} elements. Look "
            "for infinite or huge values in that row, or split it with `groups=`"
        )
    total, step = 0.0, max(_BATCH_ELEMENTS // call.columns ** (1 + has_pairs), 1)
    with np.errstate(all="ignore"):
        for start in range(0, len(samples), step):
            # The leading axis lets a single sample, which has no axes, be indexed like many.
            index = np.unravel_index(samples[start : start + step], (1, *call.samples))
            total += _recompute_batch(formula, call, scales, index, results)
    return total


def _recompute_batch(
    formula: Formula, call: Call, scales: Scales, index: tuple[Any, ...], results: Sequence[Any]
) -> float:
    inputs = call.inputs_at(index)
    weight = inputs.pop(WEIGHT.name) * scales.prescale
    outputs = exact.evaluate(
        real_outputs(formula, call.method), inputs, continuous_in=call.signature.wrt
    )
    terms = outputs.pop(0) * (weight * scales.value) if call.method.has_value else np.zeros(1)
    derivatives = [x * (weight * scales.derivative) for x in outputs]
    for result, values in zip(results, [terms] * call.keeps_values + derivatives, strict=True):
        result[np.newaxis][index] = values if result.ndim > len(call.samples) else values[:, 0]
    return float(terms.sum())
