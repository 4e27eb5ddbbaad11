"""Python objects, as machine code that Python calls sees them."""

from __future__ import annotations

import sys
from typing import NamedTuple

from symloss.runtime.cpu.code import INT, VOID, Code, Record, Word, WordLike

HEAD = object.__basicsize__
BYTES_DATA = bytes.__basicsize__ - 1


class Process(NamedTuple):
    """Addresses that differ from one process to the next, so cannot be in cached code."""

    array_type: int
    float_type: int
    int_type: int
    str_type: int
    none_type: int
    team_type: int
    none: int
    # NumPy's PyArray_NewFromDescr and PyArray_Scalar.
    new_array: int
    new_scalar: int
    pool: int
    # C's FE_DFL_ENV.
    default_environment: int


class _Array(NamedTuple):
    """The fields of NumPy's PyArrayObject, after the object's head."""

    data: int
    ndim: int
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int


def builtin_arguments(code: Code) -> tuple[Record, Word, Word]:
    """Of a function that Python calls: the `Process`, the arguments and their number."""
    own, arguments, count = code.arguments
    return Record(Process, own + BYTES_DATA), arguments, count


def as_array(address: Word) -> Record:
    return Record(_Array, address + HEAD)


def type_of(address: Word) -> Word:
    return (address + HEAD)[-1]


def retained(address: Word) -> Word:
    address.code.call("Py_IncRef", address, result=VOID)
    return address


def release(address: Word) -> None:
    """It may be null."""
    address.code.call("Py_DecRef", address, result=VOID)


def looked_up(dictionary: Word, key: Word) -> Word:
    """A new reference to the item, or null. Another thread may remove it at any time."""
    code = dictionary.code
    if sys.version_info >= (3, 13):
        item = code.words(1)
        code.call("PyDict_GetItemRef", dictionary, key, item, result=INT)
        return item[0]
    # These versions always have the GIL.
    return retained(code.call("PyDict_GetItem", dictionary, key))


def call(function: Word, arguments: Word, count: WordLike) -> Word:
    return function.code.call("PyObject_Vectorcall", function, arguments, count, 0)


def bundled(items: Word, count: Word) -> Word:
    """A new reference to the only item, or to a tuple of several. Null after an error."""
    code = items.code
    bundle = code.variable(0)
    with code.either(count == 1) as (single, several):
        with single:
            bundle.value = retained(items[0])
        with several:
            bundle.value = code.call("PyTuple_New", count)
            with code.when(bundle.value != 0), code.loop(0, count) as index:
                code.call(
                    "PyTuple_SetItem", bundle.value, index, retained(items[index]), result=INT
                )
    return bundle.value
