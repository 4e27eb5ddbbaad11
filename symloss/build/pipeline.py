"""The driver: derive, lower, guard, emit, compile, check."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from symloss.accuracy.feasible import require_satisfiable
from symloss.build.variable_names import variable_names
from symloss.check.references import References
from symloss.check.results import Checks, Result
from symloss.check.verify import verify, verify_outputs
from symloss.derive.derivation import Derivation, derive
from symloss.emit.header import module_doc
from symloss.emit.module import load, module_source
from symloss.errors import AccuracyError
from symloss.guards.placement import Placement, track, widen
from symloss.ir.formula import OUTPUTS, Formula
from symloss.ir.graph import Node, Type, walk
from symloss.ir.ops import or_else
from symloss.language.definition import Definition
from symloss.language.limits import MAX_KERNEL_OPERATIONS
from symloss.runtime.kernel import Kernel

Progress = Callable[[str], None]
# Grades a kernel at the points that a seed draws.
Check = Callable[[Kernel, int], Checks]
# Gives one output of a formula surer guards.
Remedy = Callable[[Formula, str], Formula]


@dataclass(frozen=True)
class Built:
    """A definition's generated module, and how its compiled kernel fared in the checks."""

    definition: Definition
    source: str
    checks: Checks

    @cached_property
    def kernel(self) -> Kernel:
        """Raises where the checks failed: no such kernel reaches a user."""
        self.require_passed()
        return load(self.source)

    @cached_property
    def derivation(self) -> Derivation:
        return derive(self.definition)

    def require_passed(self) -> None:
        if self.checks.grade == "fails":
            where = f"{self.definition.location}: {self.definition.name}"
            raise AccuracyError(f"{where} failed its checks: {self.checks.message}")


def build(definition: Definition, progress: Progress = lambda stage: None) -> Built:
    return Pipeline(definition).build(progress)


class Pipeline:
    """The stages of one definition. Each runs when it is first needed, and its result is kept."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def build(self, progress: Progress) -> Built:
        """Everything, checked as compiled kernels."""

        def check(kernel: Kernel, seed: int) -> Checks:
            progress("compiling and checking")
            return verify(kernel, self._references, seed)

        formula, checks = self._checked(OUTPUTS, check, progress)
        return self._built(formula, checks, variable_names(formula, self._references))

    def build_part(self, names: Sequence[str], type: Type, progress: Progress) -> Built:
        """Only these outputs are guarded and checked, and only in this dtype."""

        def check(kernel: Kernel, seed: int) -> Checks:
            progress("checking")
            return verify_outputs(kernel.formula, self._references, seed, names, type)

        return self._built(*self._checked(names, check, progress), {})

    @cached_property
    def _references(self) -> References:
        references = References(derive(self.definition))
        count = len(walk(references.stable.nodes))
        if count > MAX_KERNEL_OPERATIONS:
            raise self.definition.error(
                f"the value and derivatives take {count:,} operations, "
                f"and the limit is {MAX_KERNEL_OPERATIONS:,}"
            )
        require_satisfiable(self.definition, references.signature)
        return references

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._references.stable, seeds=[1])

    def _checked(
        self, names: Sequence[str], check: Check, progress: Progress
    ) -> tuple[Formula, Checks]:
        progress("deriving")
        references = self._references
        progress("measuring errors")
        formula = replace(self._placement.guarded(names), dropped=references.dropped)

        # For each output, the forms that the later precisions try beside the stable one.
        others: dict[str, list[Formula]] = {name: [] for name in names}
        if asymptotic := references.asymptotic:
            others |= {name: [asymptotic] for name in names if name != "value"}

        def checked(seed: int) -> Checks:
            # What is checked is the emitted source, as users will get it.
            source = module_source(_with_forms(formula, others), self.definition.name)
            return check(load(source), seed)

        remedies: dict[str, list[Remedy]] = {
            name: [self._search_again, track, widen] for name in names
        }
        # Each attempt is checked at points that played no part in placing its guards.
        checks, seeds = checked(seed=2), itertools.count(4)
        while True:
            escaped = [x for x in _outputs(checks, lambda x: x.escaped) if remedies[x]]
            lacking = _outputs(checks, lambda x: x.lacks_value)
            lacking = [x for x in lacking if references.written not in others[x]]
            if not (escaped or lacking):
                return _with_forms(formula, others), checks
            for name in escaped:
                formula = remedies[name].pop(0)(formula, name)
            # More precision may supply the value, so the written form comes last.
            for name in () if escaped else lacking:
                others[name].append(references.written)
            checks = checked(next(seeds))

    def _built(self, formula: Formula, checks: Checks, names: Mapping[Node, str]) -> Built:
        grades = {x.dtype: checks.grade_in(x.dtype) for x in checks.results}
        source = module_source(formula, module_doc(self._references.derivation, grades), names)
        assert load(source).formula.nodes == formula.nodes
        return Built(self.definition, source, checks)

    def _search_again(self, formula: Formula, name: str) -> Formula:
        return formula.with_outputs(name, self._wider_placement.guarded([name]).outputs[name])

    @cached_property
    def _wider_placement(self) -> Placement:
        return Placement(self._references.stable, seeds=[1, 2, 3], thorough=True)


def _with_forms(formula: Formula, others: Mapping[str, Sequence[Formula]]) -> Formula:
    for name, forms in others.items():
        versions = zip(*(x.outputs[name] for x in (formula, *forms)), strict=True)
        chains = (
            functools.reduce(lambda rest, x: or_else(x, rest), nodes[::-1]) for nodes in versions
        )
        formula = formula.with_outputs(name, list(chains))
    return formula


def _outputs(checks: Checks, test: Callable[[Result], bool]) -> list[str]:
    return sorted({result.output for result in checks.results if test(result)})
