"""One method of a loss as a machine graph, with its weights, validation and NaN rules built in."""

import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from symloss.ir import ops
from symloss.ir.folds import Fold, total
from symloss.ir.formula import Formula, directions, input_node
from symloss.ir.graph import Node, Type, Varies, constant, rebuild, transform, variable, walk
from symloss.ir.methods import Method
from symloss.ir.ops import equal, fma, pick, where
from symloss.ir.relation import Relation
from symloss.ir.signature import IGNORED_LABEL, LABEL, Array, Parameter, Signature
from symloss.passes import precision
from symloss.passes.precision.tolerance import tolerances
from symloss.passes.relation_tests import lowered
from symloss.passes.runtime_checks import RuntimeCheck
from symloss.passes.validation import WEIGHT, contains, takes_nan

# Inputs that the runtime adds: the fields of `scaling.Scales`, and 1 if a label is to be ignored.
PRESCALE, VALUE_SCALE, DERIVATIVE_SCALE = SCALES = ("[prescale]", "[value]", "[derivative]")
IGNORING = "[ignoring]"

_TRUE, _FALSE = constant(True, Type.BOOL), constant(False, Type.BOOL)
_ALL = Fold("all", (True,), lambda a, b: [a[0] & b[0]])


def in_range(label: str) -> Node:
    """Backends test labels as integers, and supply the answer as this input."""
    return variable(f"in_range[{label}]", Varies.BY_SAMPLE, Type.BOOL)


def is_ignored(label: str) -> Node:
    return variable(f"is_ignored[{label}]", Varies.BY_SAMPLE, Type.BOOL)


@dataclass(frozen=True)
class Program:
    """What a backend computes for each sample. Only inputs and `at_label` are ever picked from."""

    type: Type
    arrays: tuple[Array | Parameter, ...]
    # The names of the inputs that are one number per call.
    numbers: tuple[str, ...]
    # The sample's weighted share of the loss, or None. It is 0 for a flagged sample.
    term: Node | None
    derivatives: tuple[Node, ...]
    # For each derivative, whether it fills a row.
    fills_row: tuple[bool, ...]
    valid: Node
    flag: Node
    # For the self-check: the loss, and the term and derivatives before weights and scales.
    signature: Signature = field(compare=False)
    unweighted: tuple[Node, ...] = field(compare=False)
    # Every sample that counts is flagged, so this program only validates.
    always_wide: bool = False
    # A fast path's results count where its checks pass. Elsewhere the general path runs.
    checks: tuple[RuntimeCheck, ...] = ()
    general: Program | None = None

    @property
    def outputs(self) -> list[Node]:
        return [
            *([] if self.term is None else [self.term]),
            *self.derivatives,
            self.valid,
            self.flag,
        ]

    @property
    def checked(self) -> list[Node]:
        return [check.node for check in self.checks]

    @property
    def may_flag(self) -> bool:
        return self.flag is not _FALSE

    def __hash__(self) -> int:
        # Every plan looks programs up, and the nodes alone tell them apart well enough.
        return hash((self.term, self.derivatives))

    @functools.cached_property
    def operations(self) -> Counter[Varies]:
        return Counter(node.varies for node in walk(self.outputs) if node.args)

    @property
    def size(self) -> int:
        """The operations for each element, or each sample of an elementwise loss, less checks."""
        return self.operations[Varies.BY_ELEMENT] or self.operations[Varies.BY_SAMPLE]

    @property
    def size_of_pair(self) -> int:
        """The operations for each pair (i, j) of a row."""
        return sum(count for varies, count in self.operations.items() if Varies.BY_J in varies)

    @functools.cached_property
    def has_second_index(self) -> bool:
        return ops.has_second_index(self.outputs)


def real_outputs(formula: Formula, method: Method) -> list[Node]:
    return [node for name in method.outputs for node in formula.outputs[name]]


def method_program(
    formula: Formula, method: Method, type: Type, wide: bool = False, blunt: bool = False
) -> Program:
    """With `wide`, a program that computes flagged samples again with more precision.

    With `blunt` too, it is the quicker one that float32 has.
    """
    signature = formula.signature
    real = real_outputs(formula, method)
    if blunt:
        outputs, flag = precision.lower_blunt(real)
    elif wide:
        allowed = [x for name in method.outputs for x in tolerances(formula, name, type)]
        outputs, flag = precision.lower_wide(real, type, allowed)
    else:
        outputs, flag = precision.lower(real, type)
    *outputs, flag = _push_picks([*outputs, flag])
    always_wide = flag is _TRUE and not wide
    if always_wide:
        outputs = [constant(0, type)] * len(outputs)
    arrays = method.arrays(signature)
    ignored = _ignored(signature, type)
    weight = _weight(ignored, type)
    # Only valid samples without NaN are ever flagged, so the wide program need not look.
    valid = _TRUE if wide else _valid(signature, type) | ignored
    clean = _TRUE if wide else _free_of_nan(formula, arrays, type)
    flag &= ~equal(weight, 0) & clean & valid

    def weighted(node: Node, scale: str) -> Node:
        factor = weight * variable(scale, Varies.NEVER, type)
        # Adding 0 turns -0 into 0, so that a weight of 0 needs no test of its own.
        product = fma(node, factor, 0) if scale == DERIVATIVE_SCALE else node * factor
        return where(equal(weight, 0), 0, where(clean, product, math.nan))

    return Program(
        type,
        _operands(
            arrays, _parameters(signature, [*real, *(x.condition for x in signature.requires)])
        ),
        _numbers(signature),
        where(flag, 0, weighted(outputs[0], VALUE_SCALE)) if method.has_value else None,
        tuple(weighted(x, DERIVATIVE_SCALE) for x in outputs[method.has_value :]),
        tuple(array.vector for array in method.differentiated(signature)),
        valid,
        flag,
        signature,
        tuple(outputs),
        always_wide,
    )


def denominator_program(formula: Formula, type: Type) -> Program:
    """Its terms add up to what a mean is divided by."""
    signature = formula.signature
    (share,) = _push_picks(precision.lower([formula.mean_weight], type).outputs)
    ignored = _ignored(signature, type)
    weight = _weight(ignored, type)
    term = where(equal(weight, 0), 0, share * weight * variable(VALUE_SCALE, Varies.NEVER, type))
    read = {node.data for node in walk([term]) if node.op is ops.INPUT}
    arrays = [x for x in signature.arrays if read & {x.name, is_ignored(x.name).data}]
    parameters = _parameters(signature, [formula.mean_weight])
    # Without the parameters' names, most losses have one and the same denominator to compile.
    numbers = _numbers(signature) if parameters else (*SCALES, IGNORING)
    operands = _operands(arrays, parameters)
    return Program(type, operands, numbers, term, (), (), _TRUE, _FALSE, signature, (share,))


def _operands(
    arrays: Sequence[Array], parameters: list[Parameter]
) -> tuple[Array | Parameter, ...]:
    return (*arrays, *(x for x in parameters if x.vector), WEIGHT)


def _parameters(signature: Signature, outputs: Sequence[Node]) -> list[Parameter]:
    """Those that the outputs read."""
    nodes = set(walk(outputs))
    return [x for x in signature.parameters if input_node(x) in nodes]


def _numbers(signature: Signature) -> tuple[str, ...]:
    scalars = (x.name for x in signature.inputs if isinstance(x, Parameter) and not x.vector)
    return (*SCALES, IGNORING, *scalars)


def array_node(array: Array, type: Type) -> Node:
    return variable(array.name, input_node(array).varies, type)


def _ignored(signature: Signature, type: Type) -> Node:
    if not any(parameter.domain == IGNORED_LABEL for parameter in signature.parameters):
        return _FALSE
    matches = (is_ignored(x.name) for x in signature.arrays if x.domain == LABEL)
    return functools.reduce(operator.or_, matches, _FALSE) & (
        variable(IGNORING, Varies.NEVER, type) > 0
    )


def _weight(ignored: Node, type: Type) -> Node:
    return where(ignored, 0, array_node(WEIGHT, type) * variable(PRESCALE, Varies.NEVER, type))


def _all(tests: Iterable[Node]) -> Node:
    """Whether a sample passes all the tests, in every column."""
    of_sample = of_element = _TRUE
    for test in tests:
        if Varies.BY_COLUMN in test.varies:
            of_element &= test
        else:
            of_sample &= test
    return of_sample if of_element is _TRUE else of_sample & _ALL(of_element)[0]


def relation_nodes(
    relation: Relation, signature: Signature, type: Type, strict: bool = False
) -> list[Node]:
    """As `relation_tests.lowered`, for a backend."""
    return _push_picks(lowered(relation, signature, type, strict))


def _valid(signature: Signature, type: Type) -> Node:
    related = _all(relation_nodes(x, signature, type)[0] for x in signature.requires)
    return related & _all(
        in_range(x.name)
        if x.domain == LABEL
        else contains(x.domain, array_node(x, type), takes_nan(x, signature))
        for x in (*signature.arrays, WEIGHT)
    )


def _free_of_nan(formula: Formula, arrays: Sequence[Array], type: Type) -> Node:
    signature = formula.signature
    nodes = walk(_push_picks(precision.lower([formula.value], type).outputs))
    scanned = {
        arg.data for x in nodes if x.op is not ops.pick for arg in x.args if arg.op is ops.INPUT
    }
    picks = [x.args for x in nodes if x.op is ops.pick and x.args[0].data not in scanned]
    # A part of `vector` is read wherever its array is.
    owners = dict(zip(directions(signature), signature.wrt, strict=True))
    entries = []
    for array in arrays:
        if takes_nan(array, signature):
            labels = [label for row, label in picks if row.data == owners.get(array, array.name)]
            node = array_node(array, type)
            entries += [pick(node, x) for x in labels] or [node]
    return _all(equal(entry, entry) for entry in entries)


def _push_picks(outputs: Sequence[Node]) -> list[Node]:
    """Pick from the inputs and compute once per sample, so that no row is kept for a pick."""

    def picked(row: Node, label: Node) -> Node:
        def visit(node: Node, args: list[Node]) -> Node:
            if Varies.BY_COLUMN not in node.varies or Varies.BY_J in node.varies:
                return node
            if node.op is ops.at_label and node.args[0] is label:
                return _TRUE
            if node.op is ops.POSITION:
                return ops.convert(label, node.type)
            if node.op in (ops.SCAN, ops.FOLD_OVER_J):
                return total(where(ops.at_label(label), node, 0))
            return (
                pick(node, label) if node.op in (ops.INPUT, ops.at_label) else rebuild(node, args)
            )

        return transform([row], visit)[0]

    return transform(
        outputs, lambda node, args: picked(*args) if node.op is ops.pick else rebuild(node, args)
    )
