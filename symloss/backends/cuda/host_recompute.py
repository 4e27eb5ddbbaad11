"""Samples that are still flagged in twice the precision are recomputed on the host, in Arb."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.device_arguments import FACTOR
from symloss.backends.cuda.finish import recomputed
from symloss.backends.cuda.placing import CallLayout
from symloss.backends.cuda.utilities import gather, scatter
from symloss.backends.versions import Version
from symloss.calls.recompute import recompute_in_arb
from symloss.passes.program import SCALES
from symloss.passes.scaling import Scales

_BATCH_ELEMENTS = 1 << 16


def recompute(
    version: Version,
    placement: CallLayout,
    channel: Channel,
    values: Mapping[str, Any],
    samples: np.ndarray,
) -> dict[str, float]:
    """Write these samples' exact results, and return what they add to each sum."""
    call, axes = placement.call, placement.axes(list(placement.arrays))

    def addresses(name: str, batch: np.ndarray) -> np.ndarray:
        array, indices = axes.arrays[name], np.unravel_index(batch, axes.lengths, "F")
        first = values[name] + np.dot(array.sample_steps, indices)
        if array.column_step is None:
            return first
        return first[:, None] + array.column_step * np.arange(call.columns)

    def read(name: str, batch: np.ndarray) -> np.ndarray:
        return gather(channel, addresses(name, batch), axes.arrays[name].element)

    def shared(name: str) -> Any:
        return read(name, samples[:1])[0] if name in axes.arrays else values.get(name, 1.0)

    prescale, value, derivative = map(shared, SCALES)
    scales = Scales(prescale, value, derivative * float(shared(FACTOR)))
    parameters = {
        x.name: shared(x.name) for x in call.signature.parameters if x.name in call.arrays
    }
    numbers = {name: float(call.dtype.type(x)) for name, x in parameters.items() if not x.ndim}
    sums = {recomputed(x.name): 0.0 for x in placement.results}
    step = max(_BATCH_ELEMENTS // call.columns, 1)
    for batch in np.split(samples, range(step, len(samples), step)):
        arrays = {name: read(name, batch) for name in call.arrays if name not in parameters}
        part = replace(call, samples=batch.shape, reduction="none", arrays=arrays | parameters)
        part.numbers = call.numbers | numbers
        exact = [np.empty(shape) for shape in part.result_shapes]
        recompute_in_arb(version.formula, part, scales, range(len(batch)), exact)
        for (name, is_sum, *_), result in zip(placement.results, exact, strict=True):
            if is_sum:
                sums[recomputed(name)] += float(result.sum())
            else:
                scatter(channel, addresses(name, batch), axes.arrays[name].element, result)
    return sums
