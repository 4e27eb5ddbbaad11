"""The kernels of one block that follow a sweep, so that the host need not look at its tallies."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from symloss.runtime.cuda import mistakes
from symloss.runtime.cuda.elements import FLOAT64, INT64
from symloss.runtime.cuda.operands import COLUMNS, COUNT, Operand, Sample
from symloss.runtime.cuda.primitives import Load, Store, Ticket
from symloss.runtime.cuda.relations import RelationCheck, reader
from symloss.runtime.cuda.source import Block, Code, Source
from symloss.runtime.cuda.tally import merged_tallies
from symloss.runtime.cuda.teams import Teams
from symloss.runtime.formats import FORMATS
from symloss.runtime.graph import Node, Type, Varies, constant, variable
from symloss.runtime.operations import Fold, equal, exponent, ldexp, maximum, minimum, where
from symloss.runtime.program import DERIVATIVE_SCALE, PRESCALE
from symloss.runtime.scaling import SHRINK

# What the sum of the terms is divided by, and the scale that they were given on the way.
DIVISOR, TERM_SCALE = "[divisor]", "[term scale]"
MEAN_SCALES = (PRESCALE, DERIVATIVE_SCALE, DIVISOR)
SAMPLES = "[samples]"
_NOWHERE = 2**62
_FIRST = Fold("first", (_NOWHERE,), lambda a, b: [minimum(a[0], b[0])])


def settled(name: str) -> str:
    """The key of what the host has to add to a sum."""
    return f"{name} settled"


class Check(NamedTuple):
    """An array, and the test that is true for an element of it that is outside its domain."""

    name: str
    offends: Node
    # Parameters are the same in every sample, and the sweep does not test them.
    is_parameter: bool


class Finish(NamedTuple):
    """All that the kernel's code depends on. Samples are counted in C order."""

    block: Block
    rank: int
    operands: tuple[Operand, ...]
    checks: tuple[Check, ...]
    # The labels that can have a sample ignored, or be out of range.
    labels: tuple[str, ...]
    # The results that are sums, with whether each is divided; and all the others.
    sums: tuple[tuple[str, bool], ...]
    per_sample: tuple[str, ...]
    relations: tuple[RelationCheck, ...] = ()


@functools.cache
def finish_code(finish: Finish) -> Code:
    """Write the sums. After a mistake, report the first offender and make every result NaN."""
    source, operands = Source(finish.block), {x.name: x for x in finish.operands}
    teams, scalars = Teams(source), Sample(source, operands, 0, "0")
    *totals, invalid = merged_tallies(source, teams, len(finish.sums))
    found = source.let("False")
    for check in finish.checks:
        with source.when(f"not {found}" + ("" if check.is_parameter else f" and {invalid}")):
            source.assign([found], [_search(source, teams, finish, check)])
    for relation in finish.relations:
        with source.when(f"not {found} and {invalid}"):
            source.assign([found], [_search_relation(source, teams, finish, relation)])
    (nan,) = source.evaluate([constant(math.nan, Type.FLOAT64)])
    with source.when(f"{found} or {invalid}"):
        source.assign(totals, [nan] * len(totals))
        for name in finish.per_sample:
            with _each_element(source, operands[name].is_row, by_sample=True) as index:
                sample, column = _locate(source, finish, operands[name].is_row, index)
                sample.store(name, Type.FLOAT64, nan, column)
    for (name, is_divided), total in zip(finish.sums, totals, strict=True):
        with source.when("thread == 0"):
            source.known[_number(name)] = total
            result = _number(name) + _number(settled(name))
            if is_divided:
                result /= _number(DIVISOR) * _number(TERM_SCALE)
            scalars.store(name, Type.FLOAT64, *source.evaluate([result], scalars.fetch))
    return source.code()


@functools.cache
def mean_code(block: Block, type: Type) -> Code:
    """From the sums of the weights, plain and shrunk, write the scales of `scaling.mean_scales`."""
    source, plain, shrunk = Source(block), _number("[plain]"), _number("[shrunk]")
    *totals, _ = merged_tallies(source, Teams(source), 2)
    source.known.update(zip((plain, shrunk), totals, strict=True))
    fits, limit = abs(plain) < math.inf, -FORMATS[type].min_power
    total, shrunk_by = (where(fits, plain, shrunk), where(fits, constant(1, plain.type), SHRINK))
    power = exponent(_number(SAMPLES) * shrunk_by) - exponent(total)
    prescale = ldexp(1, minimum(maximum(power, -limit), limit))
    divisor, is_empty = total * prescale / shrunk_by, equal(total, 0)
    scales = [where(is_empty, 0, prescale), where(is_empty, 0, 1 / divisor)]
    scales.append(where(is_empty, math.nan, divisor))
    with source.when("thread == 0"):
        values = source.evaluate(scales, Sample(source, {}, 0, "0").fetch)
        for name, value in zip(MEAN_SCALES, values, strict=True):
            source.do(Store(FLOAT64, Type.FLOAT64), value, source.parameter(name))
    return source.code()


def _number(name: str) -> Node:
    return variable(name, Varies.NEVER, Type.FLOAT64)


def _each_element(source: Source, by_column: bool, by_sample: bool) -> AbstractContextManager[str]:
    keys = [COLUMNS] * by_column + [COUNT] * by_sample
    return source.loop(
        "thread", " * ".join(["1", *map(source.parameter, keys)]), source.block.threads
    )


def _locate(source: Source, finish: Finish, is_row: bool, index: str) -> tuple[Sample, str]:
    columns = source.parameter(COLUMNS) if is_row else 1
    number, column = (source.let(f"{index} // {columns}"), source.let(f"{index} % {columns}"))
    return Sample(source, {x.name: x for x in finish.operands}, finish.rank, number), column


def _search(source: Source, teams: Teams, finish: Finish, check: Check) -> str:
    """Report the array's first offender; return whether it has one."""
    operand = next(x for x in finish.operands if x.name == check.name)
    first = [(_FIRST, (_number(check.name),))]
    (best,) = source.identity(first)
    with _each_element(source, operand.is_row, not check.is_parameter) as index:
        sample, column = _locate(source, finish, operand.is_row, index)
        for label in () if check.is_parameter else finish.labels:
            sample.read_label(label)
        (offends,) = source.evaluate(
            [check.offends], functools.partial(sample.fetch, column=column)
        )
        with source.when(offends):
            source.line(f"{best} = {index} * 1.0")
            source.line("break")
    teams.merge(first, [best], source.block.threads)
    found = source.let(f"{best} < {_NOWHERE}")
    with source.when(f"{found} and thread == 0"):
        sample, column = _locate(source, finish, operand.is_row, f"int({best})")
        load = source.call(Load(operand.element.bits, None), sample.address(operand.name, column))
        _report(source, operand.name, sample, column, source.let(load))
    return found


def _search_relation(source: Source, teams: Teams, finish: Finish, check: RelationCheck) -> str:
    """As `_search`. A thread takes whole samples, since the relation may add up their rows."""
    first = [(_FIRST, (_number(check.name),))]
    (best,) = source.identity(first)
    columns = source.parameter(COLUMNS) if check.by_column else 1
    with _each_element(source, by_column=False, by_sample=True) as number:
        sample, _ = _locate(source, finish, False, number)
        read = reader(source, sample, finish.labels, [check.offends])
        with source.loop(0, columns) as column, source.when(*read(column)):
            source.line(f"{best} = ({number} * {columns} + {column}) * 1.0")
            source.line("break")
        with source.when(f"{best} < {_NOWHERE}"):
            source.line("break")
    teams.merge(first, [best], source.block.threads)
    found = source.let(f"{best} < {_NOWHERE}")
    with source.when(f"{found} and thread == 0"):
        sample, column = _locate(source, finish, check.by_column, f"int({best})")
        shown = reader(source, sample, finish.labels, check.shown)(column)
        _report(source, check.name, sample, column, source.let(0), shown)
    return found


def _report(
    source: Source, name: str, sample: Sample, column: str, bits: str, shown: Sequence[str] = ()
) -> None:
    mailbox = source.parameter(mistakes.MAILBOX)

    def put(field: int, value: str) -> None:
        source.do(Store(INT64, None), value, f"{mailbox} + {8 * field}")

    with source.when(f"{source.call(Ticket(), f'{mailbox} + {8 * mistakes.CLAIMS}')} == 0"):
        record = bits, source.parameter(COLUMNS), column, *sample.indices
        for field, value in enumerate(record, mistakes.RECORD):
            put(field, value)
        for field, value in enumerate(shown[: mistakes.MOST_SHOWN], mistakes.SHOWN):
            source.do(Store(FLOAT64, Type.FLOAT64), value, f"{mailbox} + {8 * field}")
        source.line("cuda.threadfence_system()")
        put(mistakes.SITE, source.parameter(mistakes.site_key(name)))
