"""The first value that a kernel refused: the order of the search, and the error for what it finds.

A kernel only reports that some value is invalid. The host then searches arrays in host memory with
the interpreter, and a GPU searches its own arrays with the same tests.
"""

import functools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from symloss import interpret
from symloss.calls.argument_checks import Call
from symloss.errors import InputError
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies, constant, variable
from symloss.ir.ops import convert
from symloss.ir.relation import Relation
from symloss.ir.signature import LABEL, Array, Parameter
from symloss.passes.program import array_node, in_range, is_ignored, relation_nodes
from symloss.passes.relation_tests import adds_up_a_row
from symloss.passes.validation import WEIGHT, contains, out_of_domain, takes_nan

_SEARCH_ELEMENTS = 1 << 16


class Check(NamedTuple):
    name: str
    subject: Array | Parameter | Relation
    # True for a sample, or an element, that is outside the domain or breaks the relation.
    offends: Node
    # The number of axes of the argument as it was given. A relation has those of the samples.
    ndim: int
    # The values in the message of a relation.
    shown: tuple[Node, ...] = ()

    @property
    def by_column(self) -> bool:
        if isinstance(self.subject, Relation):
            return Varies.BY_COLUMN in self.offends.varies
        return self.subject.vector

    def position(self, sample: Sequence[int], column: int) -> tuple[int, ...]:
        """An offender's index in the argument, which may be a scalar or a vector parameter."""
        index = (*sample, *[column] * self.by_column)
        return index[len(index) - self.ndim :]

    def error(
        self, sample: Sequence[int], column: int, values: Sequence[Any], columns: int, dtype: Any
    ) -> InputError:
        """`values` are those of `shown`, or else the one offending value as it was given."""
        if isinstance(self.subject, Relation):
            return self.subject.violation(sample, column, values)
        domain = self.subject.domain
        rule = domain.rule + f", where K = {columns}" * (domain == LABEL)
        return out_of_domain(self.name, rule, values[0], self.position(sample, column), dtype)


def checks_of(call: Call, parameters: Collection[str] = ()) -> list[Check]:
    """In the order of the search. `parameters` names those that could not be checked earlier."""
    signature, checks = call.signature, []
    labels = [x.name for x in signature.arrays if x.domain == LABEL and call.ignored is not None]
    ignored = functools.reduce(operator.or_, map(is_ignored, labels), constant(False, Type.BOOL))
    for parameter in (x for x in signature.parameters if x.name in parameters):
        name, given = parameter.name, variable(parameter.name, Varies.BY_ELEMENT, Type.FLOAT64)
        stored = convert(given, call.type)
        overflows = (abs(given) < math.inf) & ~(abs(stored) < math.inf)
        offends = overflows | ~contains(parameter.domain, stored)
        checks.append(Check(name, parameter, offends, call.arrays[name].ndim))
    for array in (x for x in (*signature.arrays, WEIGHT) if x.name in call.arrays):
        allowed = contains(array.domain, array_node(array, call.type), takes_nan(array, signature))
        offends = ~((in_range(array.name) if array.domain == LABEL else allowed) | ignored)
        checks.append(Check(array.name, array, offends, call.arrays[array.name].ndim))
    # The kernel may have rounded a row's sum another way, so a stricter test comes last.
    relations = [(x, False) for x in signature.requires]
    relations += [(x, True) for x in signature.requires if adds_up_a_row(x.condition)]
    for number, (relation, strict) in enumerate(relations):
        passes, *shown = relation_nodes(relation, signature, call.type, strict)
        name, offends = f"[relation {number}]", ~(passes | ignored)
        checks.append(Check(name, relation, offends, len(call.samples), tuple(shown)))
    return [x for x in checks if x.offends.op is not ops.CONSTANT or x.offends.data]


def first_offender(call: Call) -> InputError:
    """The error for a call on the host in which the kernel met an invalid value."""
    count, step = math.prod(call.samples), max(_SEARCH_ELEMENTS // call.columns, 1)
    for check in checks_of(call):
        for start in range(0, count, step):
            index = np.unravel_index(np.arange(start, min(start + step, count)), (1, *call.samples))
            results = interpret.evaluate([check.offends, *check.shown], _inputs(call, index))
            offends, *shown = (np.broadcast_to(x, (len(index[0]), call.columns)) for x in results)
            if offends.any():
                row, column = np.argwhere(offends)[0]
                sample = [axis[row] for axis in index[1:]]
                values = [x[row, column] for x in shown]
                values = values or [call.arrays[check.name][check.position(sample, column)]]
                return check.error(sample, column, values, call.columns, call.dtype)
    return InputError("an input changed while the kernel was reading it")


def _inputs(call: Call, index: tuple[Any, ...]) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        inputs = call.inputs_at(index)
    for name in (x.name for x in call.signature.arrays if x.domain == LABEL):
        label = inputs[name]
        inputs[in_range(name).data] = contains(LABEL, label) & (label < call.columns)
        inputs[is_ignored(name).data] = label == call.ignored
    return inputs
