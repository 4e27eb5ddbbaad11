"""What a source can hold, as far as building goes. The public classes extend these."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING

from symloss.language.definition import Definition

if TYPE_CHECKING:
    from symloss.build.pipeline import Built


class ExportedLoss:
    definition: Definition


class ExportedComparison(abc.ABC):
    name: str
    losses: Sequence[ExportedLoss]

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str: ...

    @abc.abstractmethod
    def render(self, format: str, builts: Sequence[Built] | None = None) -> str: ...
