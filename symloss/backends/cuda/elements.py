"""The types of data that device arrays hold. NumPy has all of them but bfloat16."""

from typing import Any, NamedTuple

import numpy as np


class ElementType(NamedTuple):
    name: str
    # NumPy's `dtype.kind`: "b", "i", "u" or "f".
    kind: str
    size: int

    @property
    def dtype(self) -> np.dtype:
        """The NumPy dtype that stands for this type. 16-bit floats count as float32."""
        return np.dtype(np.float32 if self.kind == "f" and self.size < 4 else self.name)

    @property
    def bits(self) -> ElementType:
        """An integer of the same size, to move data unchanged."""
        return ELEMENTS[f"int{8 * self.size}"]

    def decode(self, data: bytes) -> np.ndarray:
        if self.name == "bfloat16":
            return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
        return np.frombuffer(data, self.name)

    def rounded(self, values: Any) -> np.ndarray:
        """The values as an array of this type would hold them."""
        return self.decode(self.encode(values)).reshape(np.shape(values))

    def encode(self, values: Any) -> bytes:
        with np.errstate(over="ignore"):
            # Kernels too round to a 16-bit float by way of float32.
            floats = np.ravel(values).astype(self.dtype)
            if self.name != "bfloat16":
                return floats.astype(self.name).tobytes()
        bits = floats.view(np.uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(floats), 0x7FC0, nearest_even).astype(np.uint16).tobytes()


ELEMENTS = {x.name: ElementType(x.name, x.kind, x.itemsize) for x in map(np.dtype, "?bhiqBHIQefd")}
ELEMENTS["bfloat16"] = ElementType("bfloat16", "f", 2)
INT64, FLOAT64 = ELEMENTS["int64"], ELEMENTS["float64"]
