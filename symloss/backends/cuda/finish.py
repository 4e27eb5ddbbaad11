"""Kernels of one block that add up a sweep's partial sums and find its first invalid value."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symloss.backends.cuda import mailbox
from symloss.backends.cuda.device_primitives import AtomicIncrement, Load, Store
from symloss.backends.cuda.elements import FLOAT64, INT64
from symloss.backends.cuda.operands import COLUMNS, COUNT, Operand, Sample
from symloss.backends.cuda.partial_sums import merged_partials
from symloss.backends.cuda.source import KernelCode, KernelSource, ThreadBlock
from symloss.backends.cuda.teams import Teams
from symloss.calls.invalid_values import Check
from symloss.ir import ops
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, constant, variable, walk
from symloss.ir.ops import convert, equal, minimum, where
from symloss.ir.signature import Parameter
from symloss.passes.program import DERIVATIVE_SCALE, PRESCALE
from symloss.passes.scaling import SHRINK, prescaled

# The value is the sum of the terms, divided by both of these.
# The sweep has multiplied the terms by the second, so that their sum does not overflow.
DIVISOR, TERM_SCALE = "[divisor]", "[term scale]"
MEAN_SCALES = (PRESCALE, DERIVATIVE_SCALE, DIVISOR)
SAMPLES = "[samples]"
_NOWHERE = 2**62
_FIRST = Fold("first", (_NOWHERE,), lambda a, b: [minimum(a[0], b[0])])


def recomputed(name: str) -> str:
    """The key of a sum's share from the samples that the host has recomputed."""
    return f"{name} recomputed"


class Finish(NamedTuple):
    """All that the kernel's code depends on. Samples are counted in C order."""

    block: ThreadBlock
    rank: int
    operands: tuple[Operand, ...]
    checks: tuple[Check, ...]
    # The labels that can have a sample ignored, or be out of range.
    labels: tuple[str, ...]
    # The results that are sums, each with whether it is the value, which has a divisor.
    sums: tuple[tuple[str, bool], ...]
    per_sample: tuple[str, ...]


@functools.cache
def finish_code(finish: Finish) -> KernelCode:
    """Write the sums. After an invalid value, report the first one and make every result NaN."""
    source, operands = KernelSource(finish.block), {x.name: x for x in finish.operands}
    source.allow_skipping()
    teams, scalars = Teams(source), Sample(source, operands, 0, "0")
    *totals, invalid = merged_partials(source, teams, len(finish.sums))
    found = source.let("False")
    for check in finish.checks:
        # The sweep does not test parameters, so they are always searched.
        is_parameter = isinstance(check.subject, Parameter)
        with source.when(f"not {found}" + ("" if is_parameter else f" and {invalid}")):
            source.assign([found], [_search(source, teams, finish, check)])
    (nan,) = source.evaluate([constant(math.nan, Type.FLOAT64)])
    with source.when(f"{found} or {invalid}"):
        source.assign(totals, [nan] * len(totals))
        for name in finish.per_sample:
            size = f"{source.parameter(COUNT)} * {_columns(source, operands[name].is_row)}"
            with source.loop("thread", size, source.block.threads) as index:
                sample, column = _locate(source, finish, operands[name].is_row, index)
                sample.store(name, Type.FLOAT64, nan, column)
    for (name, is_divided), total in zip(finish.sums, totals, strict=True):
        with source.when("thread == 0"):
            source.known[_number(name)] = total
            result = _number(name) + _number(recomputed(name))
            if is_divided:
                result /= _number(DIVISOR) * _number(TERM_SCALE)
            scalars.store(name, Type.FLOAT64, *source.evaluate([result], scalars.fetch))
    return source.code()


@functools.cache
def mean_code(block: ThreadBlock, type: Type) -> KernelCode:
    """Write a mean's scales, from the sum of its weights or, if that overflows, of shrunk ones."""
    source, plain, shrunk = KernelSource(block), _number("[plain]"), _number("[shrunk]")
    source.allow_skipping()
    *totals, _ = merged_partials(source, Teams(source), 2)
    source.known.update(zip((plain, shrunk), totals, strict=True))
    fits = abs(plain) < math.inf
    total, shrunk_by = where(fits, plain, shrunk), where(fits, constant(1, plain.type), SHRINK)
    prescale, divisor = prescaled(total, shrunk_by, _number(SAMPLES), type)
    is_empty = equal(total, 0)
    scales = [where(is_empty, 0, prescale), where(is_empty, 0, 1 / divisor)]
    scales.append(where(is_empty, math.nan, divisor))
    with source.when("thread == 0"):
        values = source.evaluate(scales, Sample(source, {}, 0, "0").fetch)
        for name, value in zip(MEAN_SCALES, values, strict=True):
            source.do(Store(FLOAT64, Type.FLOAT64), value, source.parameter(name))
    return source.code()


def _number(name: str) -> Node:
    return variable(name, Varies.NEVER, Type.FLOAT64)


def _columns(source: KernelSource, by_column: bool) -> str | int:
    return source.parameter(COLUMNS) if by_column else 1


def _locate(
    source: KernelSource, finish: Finish, by_column: bool, index: str
) -> tuple[Sample, str]:
    """The sample and the column of the element that has this index in C order."""
    columns = _columns(source, by_column)
    number, column = source.let(f"{index} // {columns}"), source.let(f"{index} % {columns}")
    return Sample(source, {x.name: x for x in finish.operands}, finish.rank, number), column


def _search(source: KernelSource, teams: Teams, finish: Finish, check: Check) -> str:
    """Report the first offender against one check, and return whether there is one."""
    first, columns = [(_FIRST, (_number(check.name),))], _columns(source, check.by_column)
    (best,) = source.identity(first)
    is_parameter = isinstance(check.subject, Parameter)
    labels, count = ((), 1) if is_parameter else (finish.labels, source.parameter(COUNT))
    # Where the test reduces a row, a thread takes whole rows, so that each is reduced only once.
    taken = columns if any(x.op is ops.FOLD for x in walk([check.offends])) else 1
    stride = f"{source.block.threads} * {taken}"
    with source.loop(f"thread * {taken}", f"{count} * {columns}", stride) as start:
        sample, column = _locate(source, finish, check.by_column, start)
        evaluate = _evaluator(sample, labels, [check.offends])
        with source.loop(0, taken) as i, source.when(*evaluate(source.let(f"{column} + {i}"))):
            source.line(f"{best} = ({start} + {i}) * 1.0")
            source.line("break")
        with source.when(f"{best} < {_NOWHERE}"):
            source.line("break")
    teams.merge(first, [best], source.block.threads)
    found = source.let(f"{best} < {_NOWHERE}")
    with source.when(f"{found} and thread == 0"):
        sample, column = _locate(source, finish, check.by_column, f"int({best})")
        if check.shown:
            shown = [convert(x, Type.FLOAT64) for x in check.shown[: mailbox.MOST_VALUES]]
            store, values = Store(FLOAT64, Type.FLOAT64), _evaluator(sample, labels, shown)(column)
        else:
            load = Load(sample.operands[check.name].element.bits, None)
            values = [source.let(source.call(load, sample.address(check.name, column)))]
            store = Store(INT64, None)
        _report(check.name, sample, column, store, values)
    return found


def _evaluator(
    sample: Sample, labels: Sequence[str], nodes: Sequence[Node]
) -> Callable[[str], list[str]]:
    """Reduce the sample's rows in this one thread. The result evaluates the nodes in a column."""
    source, fetch = sample.source, sample.fetch_in_column
    for label in labels:
        sample.read_label(label)
    for node in walk(nodes):
        if node.op is ops.FOLD:
            fold, index = node.data
            state = source.identity(folds := [(fold, node.args)])
            with source.loop(0, source.parameter(COLUMNS)) as column:
                element = source.evaluate(node.args, functools.partial(fetch, column))
                source.merge(folds, state, element)
            source.known[node] = state[index]
    return lambda column: source.evaluate(nodes, functools.partial(fetch, column))


def _report(name: str, sample: Sample, column: str, store: Store, values: Sequence[str]) -> None:
    """Fill the mailbox, unless it holds an earlier error. The site is written last."""
    source, integer = sample.source, Store(INT64, None)

    def word(index: int) -> str:
        return f"{source.parameter(mailbox.MAILBOX)} + {8 * index}"

    with source.when(f"{source.call(AtomicIncrement(), word(mailbox.LOCK))} == 0"):
        place = source.parameter(COLUMNS), column, *sample.indices
        for index, value in enumerate(place, mailbox.PLACE):
            source.do(integer, value, word(index))
        for index, value in enumerate(values, mailbox.VALUES):
            source.do(store, value, word(index))
        source.line("cuda.threadfence_system()")
        source.do(integer, source.parameter(mailbox.site_key(name)), word(mailbox.SITE))
