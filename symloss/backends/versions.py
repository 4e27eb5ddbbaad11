"""The programs of one method in one dtype, for any parameters and for the defaults."""

import functools
import math

from symloss.calls.argument_checks import Call
from symloss.errors import InputError
from symloss.ir import ops
from symloss.ir.formula import Formula
from symloss.ir.graph import Type, Varies, is_constant, walk
from symloss.ir.methods import Method
from symloss.passes.fast_path import fast_path
from symloss.passes.program import Program, denominator_program, method_program
from symloss.passes.specialise import defaults_of, specialise
from symloss.passes.validation import WEIGHT

# Ten billion pairs take some seconds.
MAX_PAIRED_ROW = 100_000
# The share of the work that may remain, if the defaults are to be worth a program of their own.
_WORTHWHILE = 0.965
# The same share, if a blunt error bound is to be tried before the sharp one.
_WORTH_A_PATH = 0.65


class Version:
    """A method of a formula that may have constants for some of its parameters."""

    def __init__(self, formula: Formula, method: Method, type: Type) -> None:
        self.formula, self.method, self.type = formula, method, type
        self.program = method_program(formula, method, type)
        self.denominator = denominator_program(formula, type)

    @functools.cached_property
    def wide(self) -> Program:
        return method_program(self.formula, self.method, self.type, wide=True)

    @functools.cached_property
    def wide_paths(self) -> list[Program]:
        """The programs that a flagged sample meets on the CPU, until one does not flag it."""
        if self.type is Type.FLOAT32 and not self.program.has_second_index:
            blunt = method_program(self.formula, self.method, self.type, wide=True, blunt=True)
            if blunt.size < _WORTH_A_PATH * self.wide.size:
                return [blunt, self.wide]
        return [self.wide]

    @functools.cached_property
    def longest_row(self) -> tuple[float, str]:
        """The limit, and its reason."""
        if self.program.size_of_pair:
            return MAX_PAIRED_ROW, "it visits all pairs. Split the row with `groups=`"
        if self.type is Type.FLOAT32 and ops.position() in walk(self.formula.nodes):
            return 2**24, "float32 tells no more positions apart. Give float64"
        return math.inf, ""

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
        version = self.for_numbers(call.numbers)
        longest, reason = version.longest_row
        if call.columns > longest:
            raise InputError(
                f"a row has {call.columns:,} elements, and {call.signature.name} takes up to "
                f"{longest:,}, since {reason}"
            )
        return version

    def for_numbers(self, numbers: dict[str, float]) -> Version:
        return self.all[-1 if self._defaults.items() <= numbers.items() else 0]


def _saves_work(special: Program, general: Program) -> bool:
    return special.arrays != general.arrays or any(
        special.operations[varies] < _WORTHWHILE * general.operations[varies]
        for varies in (Varies.BY_SAMPLE, Varies.BY_ELEMENT)
    )
