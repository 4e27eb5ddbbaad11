"""The driver: derive, lower, guard, emit, compile, check."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from symloss.check.guards import place_guards, track
from symloss.check.references import References
from symloss.check.relations import require_satisfiable
from symloss.check.results import Checks
from symloss.check.verify import verify
from symloss.derive.derivation import Derivation, derive
from symloss.emit.header import module_doc
from symloss.emit.module import load, module_source
from symloss.errors import AccuracyError
from symloss.language.definition import Definition
from symloss.language.limits import MAX_KERNEL_OPERATIONS
from symloss.runtime.formula import Formula
from symloss.runtime.graph import walk
from symloss.runtime.kernel import Kernel
from symloss.runtime.portable import outputs_of

Progress = Callable[[str], None]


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
    progress("deriving")
    derivation = derive(definition)
    references = References(derivation)
    _require_compilable(definition, references.stable)
    require_satisfiable(definition, references.stable.signature)

    # Each attempt is checked at points that played no part in placing its guards.
    progress("measuring errors")
    formula = place_guards(references.stable, seeds=[1])
    progress("compiling and checking")
    checks = _check(formula, references, seed=2)
    if _inaccurate(checks):
        formula = place_guards(references.stable, seeds=[1, 2, 3])
        checks = _check(formula, references, seed=4)
    if outputs := _inaccurate(checks):
        for output in outputs:
            formula = track(formula, output)
        checks = _check(formula, references, seed=5)

    grades = {dtype: checks.grade_in(dtype) for dtype in ("float32", "float64")}
    return Built(definition, module_source(formula, module_doc(derivation, grades)), checks)


def _require_compilable(definition: Definition, formula: Formula) -> None:
    count = len(walk(outputs_of(formula)))
    if count > MAX_KERNEL_OPERATIONS:
        raise definition.error(
            f"the value and derivatives take {count:,} operations, "
            f"and the limit is {MAX_KERNEL_OPERATIONS:,}"
        )


def _check(formula: Formula, references: References, seed: int) -> Checks:
    # What is checked is the emitted source, compiled as users will get it.
    return verify(load(module_source(formula, formula.signature.name)), references, seed)


def _inaccurate(checks: Checks) -> list[str]:
    """The outputs that more guards might mend."""
    results = (x for x in checks.results if x.escaped)
    return sorted({result.output for result in results})
