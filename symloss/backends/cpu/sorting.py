"""A stable merge sort of a row's indices by float64 keys, in machine code."""

from collections.abc import Sequence

from symloss.backends.cpu.code import DOUBLE, POINTER, VOID, Code, Word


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
            depth[index] = key[order[index]]
        code.call(_sort_function(code), depth, order, *spares, count, result=VOID)
    depth[0] = 0
    with code.loop(1, count) as index:
        is_equal, equal = code.word(1) == 1, code.word(0)
        for key in keys:
            pair = ((key + order[x] * 8).load(DOUBLE) for x in (index - 1, index))
            is_equal &= Word(code, builder.fcmp_ordered("==", *pair))
            equal += is_equal.choose(1, 0)
        depth[index] = equal


def _sort_function(caller: Code) -> Code:
    """`sort(keys, indices, spare keys, spare indices, count)` leaves the indices sorted."""
    module = caller.function.module
    code = Code(module, module.get_unique_name(caller.function.name + "_sort"), 5, VOID)
    *rows, count = code.arguments
    keys, indices, to_keys, to_indices = buffers = [code.variable(x) for x in rows]

    def is_less(a: Word, b: Word) -> Word:
        pair = ((keys.value + x * 8).load(DOUBLE) for x in (a, b))
        return Word(code, code.builder.fcmp_ordered("<", *pair))

    descents = code.variable(0)
    with code.loop(1, count) as index:
        descents.value += is_less(index, index - 1).choose(1, 0)
    width = code.variable((descents.value == 0).choose(count, 1))
    with code.repeat(lambda: width.value < count):
        with code.loop(0, count, 2 * width.value) as start:
            middle, stop = ((start + n * width.value).at_most(count) for n in (1, 2))
            left, right = code.variable(start), code.variable(middle)
            with code.loop(start, stop) as index:
                # Without a branch, which random keys would mispredict half the time.
                is_smaller = is_less(right.value.at_most(stop - 1), left.value.at_most(stop - 1))
                takes_right = (left.value == middle) | ((right.value < stop) & is_smaller)
                taken = takes_right.choose(right.value, left.value)
                to_keys.value[index], to_indices.value[index] = (
                    keys.value[taken],
                    indices.value[taken],
                )
                right.value += takes_right.choose(1, 0)
                left.value += takes_right.choose(0, 1)
        swapped = [x.value for x in (to_keys, to_indices, keys, indices)]
        for buffer, address in zip(buffers, swapped, strict=True):
            buffer.value = address
        width.value *= 2
    with code.when(indices.value != rows[1]):
        code.call("memcpy", rows[1].pointer, indices.value.pointer, count * 8, result=POINTER)
    code.leave()
    return code
