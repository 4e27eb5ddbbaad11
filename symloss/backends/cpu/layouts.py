"""The built-ins that find a call's plan by its layout: dtypes, shapes, strides and options."""

from typing import Any

from symloss.backends.cpu import objects
from symloss.backends.cpu.code import DOUBLE, INT, WORD, Code, Record, Word
from symloss.backends.cpu.objects import as_array, builtin_arguments, ndim_of, type_of
from symloss.system.float_mode import ENVIRONMENT_WORDS, PROBES
from symloss.system.internals import CONTIGUOUS, DTYPE_CODE_OFFSET, WRITEABLE

_MAX_LAYOUT_WORDS = 256
_LARGEST_ITEMSIZE = 8


def longest_alike[Length: (int, Word)](length: Length) -> Length:
    """The largest length with the same three leading bits. All such batches share one plan."""
    low_digits = length >> 3
    for shift in (1, 2, 4, 8, 16, 32):
        low_digits |= low_digits >> shift
    return length | low_digits


def write_dispatch(code: Code, *describers: Code) -> None:
    """`dispatch` looks up each describer's key in turn, and calls the plan found or `prepare`.

    Every call passes through it, so it also switches to the default floating-point mode and back.
    """
    own, given, count = code.arguments
    plans, prepare, arguments = given[0], given[1], given + 16
    plan = code.variable(0)
    for describe in describers:
        with code.when(plan.value == 0):
            layout = code.call(describe, own, arguments, count - 2)
            with code.when(layout == 0, likely=False):
                code.leave(0)
            plan.value = objects.looked_up(plans, layout)
            objects.release(layout)
    with code.when(plan.value == 0):
        plan.value = objects.retained(prepare)
    switches, callers_mode = ~_is_default_mode(code), code.words(ENVIRONMENT_WORDS)
    with code.when(switches, likely=False):
        code.call("fegetenv", callers_mode, result=INT)
        code.call("fesetenv", builtin_arguments(code)[0].default_environment, result=INT)
    result = objects.call(plan.value, arguments, count - 2)
    with code.when(switches, likely=False):
        code.call("fesetenv", callers_mode, result=INT)
    objects.release(plan.value)
    code.leave(result)


def _is_default_mode(code: Code) -> Word:
    """Test the floating-point mode by three additions, which is far faster than `fegetenv`."""
    builder, is_default = code.builder, code.word(1) == 1
    for *operands, total in PROBES:
        a, b = (builder.bitcast(code.opaque(WORD(x)), DOUBLE) for x in operands)
        is_default &= Word(code, builder.bitcast(builder.fadd(a, b), WORD)) == total
    return is_default


def write_describe(code: Code, loosely: bool) -> None:
    """`describe` makes a key of each array's dtype, shape and strides, and each number's value.

    Strings, None and teams enter by identity, and any other argument gives the empty key. With
    `loosely`, the length of the batch axis is rounded up to its `longest_alike`.
    """
    process, arguments, count = builtin_arguments(code)
    layout, length = code.words(_MAX_LAYOUT_WORDS), code.variable(0)
    overflow = code.words(1)

    def append(word: Any) -> None:
        layout[length.value] = word
        length.value += 1

    def give_up_when(condition: Word) -> None:
        with code.when(condition, likely=False):
            code.leave(code.call("PyBytes_FromStringAndSize", layout, 0))

    if loosely:
        give_up_when(type_of(arguments[0]) != process.array_type)
        give_up_when(ndim_of(as_array(arguments[0])) == 0)
    with code.loop(0, count) as index:
        argument = arguments[index]
        type = type_of(argument)
        give_up_when(length.value + 2 > _MAX_LAYOUT_WORDS)
        with code.either(type == process.array_type) as (is_array, is_not):
            with is_array:
                array = as_array(argument)
                ndim = ndim_of(array)
                give_up_when(length.value + 2 + 2 * ndim > _MAX_LAYOUT_WORDS)
                append(ndim)
                append((array.dtype + DTYPE_CODE_OFFSET)[0])
                with code.loop(0, ndim) as axis:
                    size = array.shape[axis]
                    if loosely:
                        is_batch = (axis == 0) & (size == as_array(arguments[0]).shape[0])
                        size = is_batch.choose(~longest_alike(size), size)
                    append(size)
                    append(array.strides[axis])
            with is_not:
                value, known = code.variable(argument), (type == process.str_type)
                known |= (type == process.none_type) | (type == process.float_type)
                known |= type == process.team_type
                give_up_when(~known & (type != process.int_type))
                with code.when(type == process.float_type):
                    number = code.call("PyFloat_AsDouble", argument, result=DOUBLE)
                    value.value = code.builder.bitcast(number, WORD)
                with code.when(type == process.int_type):
                    overflow[0] = 0
                    value.value = code.call("PyLong_AsLongLongAndOverflow", argument, overflow)
                    give_up_when(overflow[0] != 0)
                append(type)
                with code.when(type != process.none_type):
                    append(value.value)
    code.leave(code.call("PyBytes_FromStringAndSize", layout, length.value * 8))


def write_apart(code: Code) -> None:
    """`apart` tests that each `out` array is contiguous, writable and overlaps no earlier array."""
    process, arguments, count = builtin_arguments(code)
    safe = code.variable(code.word(1) == 1)
    with code.loop(count - code.call("PyLong_AsLongLong", arguments[0]), count) as index:
        out = as_array(arguments[index])
        safe.value &= ((out.flags & CONTIGUOUS) != 0) & ((out.flags & WRITEABLE) != 0)
        low, high = _extent(code, out)
        with (
            code.loop(1, index) as other,
            code.when(type_of(arguments[other]) == process.array_type),
        ):
            other_low, other_high = _extent(code, as_array(arguments[other]))
            safe.value &= (high <= other_low) | (other_high <= low)
    code.leave(code.call("PyBool_FromLong", safe.value.choose(1, 0)))


def _extent(code: Code, array: Record) -> tuple[Word, Word]:
    low, high = code.variable(array.data), code.variable(array.data + _LARGEST_ITEMSIZE)
    with code.loop(0, ndim_of(array)) as axis:
        span = (array.shape[axis] - 1) * array.strides[axis]
        low.value += span.at_most(0)
        high.value += (span > 0).choose(span, 0)
    return low.value, high.value
