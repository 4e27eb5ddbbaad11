"""The programs of one method in one dtype, for any parameters and for the defaults."""

import functools

from symloss.calls.argument_checks import Call
from symloss.ir.formula import Formula
from symloss.ir.graph import Type, Varies, is_constant
from symloss.ir.methods import Method
from symloss.passes.fast_path import fast_path
from symloss.passes.program import Program, denominator_program, method_program
from symloss.passes.specialise import defaults_of, specialise
from symloss.passes.validation import WEIGHT

# The share of the work that may remain, if the defaults are to be worth a program of their own.
_WORTHWHILE = 0.965


class Version:
    """A method of a formula that may have constants for some of its parameters."""

    def __init__(self, formula: Formula, method: Method, type: Type) -> None:
        self.formula, self.method, self.type = formula, method, type
        self.program = method_program(formula, method, type)
        self.denominator = denominator_program(formula, type)

    @functools.cached_property
    def wide(self) -> Program:
        return method_program(self.formula, self.method, self.type, wide=True)

    def divides_by_count(self, call: Call) -> bool:
        """Whether the mean's denominator is known without a look at the data."""
        unweighted = WEIGHT.name not in call.arrays and call.ignored is None
        return unweighted and is_constant(self.formula.mean_weight, 1)


class Versions:
    """A backend compiles `all` together, so that no value of a parameter compiles anything."""

    def __init__(self, formula: Formula, method: Method, type: Type) -> None:
        self._defaults = defaults_of(formula.signature, type)
        self.all = [Version(formula, method, type)]
        if self._defaults:
            special = Version(specialise(formula, self._defaults), method, type)
            if _saves_work(fast_path(special.program), fast_path(self.all[0].program)):
                self.all.append(special)

    def choose(self, call: Call) -> Version:
        return self.for_numbers(call.numbers)

    def for_numbers(self, numbers: dict[str, float]) -> Version:
        return self.all[-1 if self._defaults.items() <= numbers.items() else 0]


def _saves_work(special: Program, general: Program) -> bool:
    return special.arrays != general.arrays or any(
        special.operations[varies] < _WORTHWHILE * general.operations[varies]
        for varies in (Varies.BY_SAMPLE, Varies.BY_ELEMENT)
    )
