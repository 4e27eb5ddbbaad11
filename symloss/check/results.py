"""What the checks found. Plain data, so that it can be cached beside a kernel."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

GRADES = ("full", "absolute", "fails")


def worst(grades: Iterable[str]) -> str:
    return max(grades, key=GRADES.index, default=GRADES[0])


@dataclass(frozen=True)
class Result:
    """One output in one dtype, against one kind of reference."""

    # "definition", "finite differences", "closed form" or "sums".
    against: str
    dtype: str
    # One of `formula.OUTPUTS`, or "dropped".
    output: str
    grade: str
    # Samples compared, and those left out because the reference gave no value there.
    compared: int
    unresolved: int
    # The bound also held at the samples beyond 1e6.
    whole_range: bool
    # For a grade below full: the input, both values, the part at fault and what to do.
    message: str = ""
    # A sample that missed the bound had passed the guards, so more of them might mend it.
    escaped: bool = False
    # Of the samples compared, those at which the rewritten formula stood in for the definition.
    stand_ins: int = 0
    # The rewritten formula has no value at a graded sample where the definition has one.
    lacks_value: bool = False


@dataclass(frozen=True)
class Checks:
    results: tuple[Result, ...]

    @property
    def grade(self) -> str:
        return worst(result.grade for result in self.results)

    def grade_in(self, dtype: str) -> str:
        return worst(result.grade for result in self.results if result.dtype == dtype)

    @property
    def whole_range(self) -> bool:
        return all(result.whole_range for result in self.results)

    @property
    def message(self) -> str:
        """Why the grade is not full."""
        return next(result.message for result in self.results if result.grade == self.grade)

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(result) for result in self.results]

    @classmethod
    def from_json(cls, rows: list[dict[str, Any]]) -> Checks:
        return cls(tuple(Result(**row) for row in rows))
