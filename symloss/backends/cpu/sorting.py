"""A stable sort of a row's indices by float64 keys, in machine code."""

from collections.abc import Sequence

from llvmlite import ir

from symloss.backends.cpu.code import DOUBLE, INT, POINTER, VOID, WORD, Code, Word
from symloss.backends.cpu.simd import Simd, integers

# Up to this length, comparing all pairs in vectors is faster than a radix sort.
_LONGEST_COMPARED = 256
_LANES = 8
_DIGIT_BITS = 8
_SIGN = -(1 << 63)


def write_sort(
    code: Code, keys: Sequence[Word], order: Word, depth: Word, spares: Sequence[Word], count: Word
) -> None:
    """Fill `order`, and `depth` with how many leading keys equal those of the element before.

    All are addresses of rows of words. A row that is in order already takes one look at each key.
    """
    builder = code.builder
    with code.loop(0, count) as index:
        order[index] = index
    # Stable sorts from the last key to the first leave the first to decide. `depth` is free so far.
    for key in reversed(keys):
        with code.loop(0, count) as index:
            depth[index] = _as_integer(code, (key + order[index] * 8).load(DOUBLE))
        code.call(_sort_function(code), depth, order, *spares, count, result=VOID)
    depth[0] = 0
    with code.loop(1, count) as index:
        is_equal, equal = code.word(1) == 1, code.word(0)
        for key in keys:
            pair = ((key + order[x] * 8).load(DOUBLE) for x in (index - 1, index))
            is_equal &= Word(code, builder.fcmp_ordered("==", *pair))
            equal += is_equal.choose(1, 0)
        depth[index] = equal


def _as_integer(code: Code, key: ir.Value) -> Word:
    """Signed integers in the order of the floats. Adding 0 turns -0 into 0."""
    bits = Word(code, code.builder.bitcast(code.builder.fadd(key, DOUBLE(0)), WORD))
    return (bits < 0).choose(code.word(_SIGN) - bits, bits)


def _sort_function(caller: Code) -> Code:
    """`sort(keys, indices, spare keys, spare indices, count)` leaves the indices sorted."""
    module = caller.function.module
    code = Code(module, module.get_unique_name(caller.function.name + "_sort"), 5, VOID)
    keys, indices, spare_keys, spare_indices, count = code.arguments
    descents, varying = code.variable(0), code.variable(0)
    with code.loop(1, count) as index:
        descents.value += (keys[index] < keys[index - 1]).choose(1, 0)
        varying.value |= (keys[index] | keys[0]) - (keys[index] & keys[0])
    with code.when(descents.value == 0):
        code.leave()
    result = code.variable(spare_indices)
    with code.either(count <= _LONGEST_COMPARED) as (short, long):
        with short:
            _by_counting(code, keys, indices, spare_keys, spare_indices, count)
        with long:
            result.value = _by_radix(code, code.arguments[:4], count, varying.value)
    with code.when(result.value != indices):
        code.call("memcpy", indices.pointer, result.value.pointer, count * 8, result=POINTER)
    code.leave()
    return code


def _by_counting(
    code: Code, keys: Word, indices: Word, ranks: Word, result: Word, count: Word
) -> None:
    """An element's place is the number of those that come before it."""
    simd, builder = Simd(code, _LANES, avx512=False), code.builder
    vector = simd.shaped(WORD)
    with code.loop(0, count, _LANES) as start:
        # Rows are padded to whole vectors, and the last lanes' ranks are never read.
        own = (keys + start * 8).load(vector)
        places = builder.add(simd.splat(start), integers(WORD, range(_LANES)))
        rank = code.variable(vector(None))
        with code.loop(0, count) as j:
            is_earlier = builder.icmp_signed("<", simd.splat(j), places)
            other = builder.add(simd.splat(keys[j]), builder.sext(is_earlier, vector))
            is_before = builder.icmp_signed("<", other, own)
            rank.value = builder.sub(rank.value, builder.sext(is_before, vector))
        (ranks + start * 8).store(rank.value)
    with code.loop(0, count) as index:
        result[ranks[index]] = indices[index]


def _by_radix(code: Code, rows: Sequence[Word], count: Word, varying: Word) -> Word:
    """From the lowest digit up, but for those that all keys share. Gives the sorted indices."""
    keys, indices, to_keys, to_indices = buffers = [code.variable(x) for x in rows]
    digits = 1 << _DIGIT_BITS
    places = code.words(digits)
    with code.loop(0, 64, _DIGIT_BITS) as shift, code.when((varying >> shift) & (digits - 1) != 0):

        def digit(key: Word) -> Word:
            # Adding the sign bit puts negative keys first.
            return ((key + _SIGN) >> shift) & (digits - 1)

        code.call("memset", places.pointer, INT(0), 8 * digits, result=POINTER)
        with code.loop(0, count) as index:
            places[digit(keys.value[index])] += 1
        taken = code.variable(0)
        with code.loop(0, digits) as value:
            places[value], taken.value = taken.value, taken.value + places[value]
        with code.loop(0, count) as index:
            key = keys.value[index]
            place = places[digit(key)]
            to_keys.value[place], to_indices.value[place] = key, indices.value[index]
            places[digit(key)] = place + 1
        swapped = [x.value for x in (to_keys, to_indices, keys, indices)]
        for buffer, address in zip(buffers, swapped, strict=True):
            buffer.value = address
    return indices.value
