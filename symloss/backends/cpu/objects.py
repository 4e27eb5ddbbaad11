"""Handling Python objects from machine code, through the C API and the offsets of `internals`."""

from typing import NamedTuple

from symloss.backends.cpu.code import INT, VOID, Code, Record, Word, WordLike
from symloss.system.internals import BYTES_OFFSET, NDIM_MASK, OBJECT_HEAD, TYPE_OFFSET, ArrayFields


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


def builtin_arguments(code: Code) -> tuple[Record, Word, Word]:
    """What a built-in receives: the `Process` bound to it, its arguments and their count."""
    own, arguments, count = code.arguments
    return Record(Process, contents(own)), arguments, count


def contents(bytes_object: Word) -> Word:
    """The address of the data of a `bytes` object."""
    return bytes_object + BYTES_OFFSET


def as_array(address: Word) -> Record:
    return Record(ArrayFields, address + OBJECT_HEAD)


def ndim_of(array: Record) -> Word:
    return array.ndim & NDIM_MASK


def type_of(address: Word) -> Word:
    return (address + TYPE_OFFSET)[0]


def retained(address: Word) -> Word:
    address.code.call("Py_IncRef", address, result=VOID)
    return address


def release(address: Word) -> None:
    """Drop a reference to an object, unless the address is null."""
    address.code.call("Py_DecRef", address, result=VOID)


def looked_up(dictionary: Word, key: Word) -> Word:
    """A new reference to a dict's item, or null. Another thread could free a borrowed one."""
    code = dictionary.code
    item = code.words(1)
    code.call("PyDict_GetItemRef", dictionary, key, item, result=INT)
    return item[0]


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
