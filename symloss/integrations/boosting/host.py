"""The conventions in which boosters differ, and the checks that they share."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from symloss.calls.conversion import as_array
from symloss.calls.groups import Groups
from symloss.errors import InputError
from symloss.integrations._optional import as_kernel
from symloss.integrations.boosting.curvature import LARGEST, AnyCurvature, ClassCurvature
from symloss.integrations.boosting.start import starting_score
from symloss.integrations.scores.frames import column_or_table
from symloss.integrations.scores.grouped import is_over_groups, with_samples
from symloss.integrations.scores.links import predicts_label
from symloss.integrations.scores.loss import Samples, ScoreLoss, require_finite


class Contents(NamedTuple):
    """What a loss reads of a data set."""

    observations: Sequence[Any]
    # One for each sample.
    weight: Any
    # The library's own groups, as their sizes, and the adapter's, as an id for each sample.
    sizes: Any = None
    ids: np.ndarray | None = None


class Host(abc.ABC):
    module: ClassVar[str]
    # What the library calls its data set, its number of scores and a data set's offsets.
    data_name: ClassVar[str]
    count_argument: ClassVar[str]
    offset_argument: ClassVar[str]
    # Its metrics that take a score for a probability or a mean.
    linked_metrics: ClassVar[tuple[str, ...]]
    # Its metrics that take a score for a prediction of the label.
    label_metrics: ClassVar[tuple[str, ...]]
    # How to leave a built-in metric out.
    no_metric: ClassVar[str]
    # The settings that only its own objectives read, each with the value at which it does nothing.
    objective_settings: ClassVar[Mapping[str, float | None]]
    # Those of them that its metrics read as well, each with those metrics.
    metric_settings: ClassVar[Mapping[str, tuple[str, ...]]]

    @abc.abstractmethod
    def is_data(self, thing: Any) -> bool: ...

    @abc.abstractmethod
    def contents(self, data: Any) -> Contents: ...

    @abc.abstractmethod
    def class_curvature(self, count: int) -> ClassCurvature:
        """What the library's own softmax objective does to the Hessian."""

    @abc.abstractmethod
    def metric_result(self, name: str, value: float, is_native: bool) -> Any: ...

    @abc.abstractmethod
    def boosting(self) -> Any:
        """The Booster that is asking an objective for gradients, or None."""

    @abc.abstractmethod
    def require_suitable(self, booster: Any, loss: ScoreLoss, samples: Samples, count: int) -> None:
        """Raise if a Booster would ignore a setting with this objective, or misread its scores."""

    @abc.abstractmethod
    def metric_link(self) -> str | None:
        """The built-in objective, if any, whose link the scores of a running metric have passed."""

    @property
    def train_name(self) -> str:
        return f"{self.module}.train"

    def metric_name(self, loss: ScoreLoss) -> str:
        return loss.name

    def starting_score(
        self, loss: ScoreLoss, samples: Samples, count: int, offset: np.ndarray | None
    ) -> np.ndarray:
        return starting_score(loss, samples, count, offset)

    def read(self, loss: ScoreLoss, contents: Contents) -> tuple[ScoreLoss, Samples]:
        """The loss, over groups if that is how the data hold its rows, and its samples."""
        arrays, weight, sizes, ids = contents
        names = [array.name for array in loss.observed]
        if len(arrays) != len(names):
            raise InputError(
                f"{loss.name} takes the observations ({', '.join(names)}), but the data hold "
                f"{len(arrays)} array(s). Only {self.module}.{self.data_name}, with a tuple as its "
                f"label, and {self.module}.Regressor carry several"
            )
        if sizes is not None and ids is not None:
            raise InputError("the data have both `group` and `groups`: give just one of them")
        y = tuple(arrays) if len(arrays) > 1 else arrays[0]
        # Beside any other loss, the library's groups serve its metrics.
        if sizes is not None and is_over_groups(loss, y):
            ids = np.repeat(np.arange(len(sizes)), sizes)
        return with_samples(loss, y, weight, ids)

    def score_table(self, loss: ScoreLoss, scores: Any, length: int) -> np.ndarray:
        scores = as_array("scores", scores)
        table = scores[:, None] if scores.ndim == 1 else scores
        if table.ndim != 2 or len(table) != length:
            raise InputError(
                f"the scores have shape {scores.shape}, but there are {length} samples"
            )
        self.require_count(loss, table.shape[1])
        return table

    def require_count(self, loss: ScoreLoss, count: int) -> None:
        if count < 2 if loss.has_classes else count != len(loss.predicted):
            wanted = "the number of classes" if loss.has_classes else len(loss.predicted)
            raise InputError(
                f"the booster has {count} score(s) for each sample, which does not suit "
                f"{loss.name}: set `{self.count_argument}` to {wanted}"
            )

    def derivatives(
        self, curvature: AnyCurvature, scores: np.ndarray, n_threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Shaped as the library takes them. It would turn a NaN into a constant model."""
        gradient, diagonal = curvature(scores, n_threads=n_threads)
        if not diagonal.max() < LARGEST:
            raise InputError(
                "a gradient or a Hessian is not finite: the observations or the offsets hold one "
                "that is not, or boosting has diverged and needs a lower learning rate"
            )
        return (gradient, diagonal) if scores.shape[1] > 1 else (gradient[:, 0], diagonal[:, 0])

    def misreads(self, metric: str, loss: ScoreLoss, samples: Samples, count: int) -> str | None:
        """What a built-in metric would wrongly take the raw scores for."""
        if metric.partition("@")[0] in self.linked_metrics:
            return "probabilities or means"
        if metric in self.label_metrics and not predicts_label(loss, samples, count):
            return "predictions of the label"
        return None

    def require_raw_metrics(
        self, metrics: Sequence[str], loss: ScoreLoss, samples: Samples, count: int
    ) -> None:
        for metric in metrics:
            if meaning := self.misreads(metric, loss, samples, count):
                raise InputError(
                    f"the built-in metric {metric!r} would misread the raw scores of {loss.name} "
                    f"as {meaning}. Set {self.no_metric}. {self.train_name} always reports the "
                    f"loss; for that elsewhere, or for another, pass a {self.module}.Metric"
                )

    def require_no_objective_settings(
        self, setting: Callable[[str], Any], metrics: Sequence[str]
    ) -> None:
        for name, neutral in self.objective_settings.items():
            is_read = any(metric in metrics for metric in self.metric_settings.get(name, ()))
            if not (is_read or setting(name) is None or _is_neutral(setting(name), neutral)):
                raise InputError(
                    f"`{name}` works only with a built-in objective, and would be ignored. Give "
                    "the loss's own parameters, such as `pos_weight`, as keywords, or weight or "
                    "sample the data"
                )

    def refuse(self, conflicts: Mapping[str, Any], purpose: str) -> None:
        """Raise for the first setting whose entry is true."""
        for setting, is_set in conflicts.items():
            if is_set:
                raise InputError(f"{self.train_name} cannot {purpose} with {setting}")


def _is_neutral(value: Any, neutral: float | None) -> bool:
    """The libraries also take their settings as text."""
    return neutral is not None and str(value).lower().removesuffix(".0") == str(neutral).lower()


def split_arguments(kernel: Any, arguments: Mapping[str, Any]) -> tuple[ScoreLoss, dict[str, Any]]:
    """The loss with its own parameters, and the keywords that are left for the booster."""
    signature = as_kernel(kernel).signature
    learned = [x.name for x in signature.arrays if x.learned]
    names = {*learned, *(parameter.name for parameter in signature.parameters)}
    others = {name: x for name, x in arguments.items() if name not in names}
    choices = [name for name in signature.wrt if name not in learned]
    boosted = others.pop("boosted", None)
    boosted = choices if boosted is None else [boosted] if isinstance(boosted, str) else boosted
    if not choices:
        raise InputError(f"{signature.name} has only learned parameters, and no score to boost")
    if not boosted or [name for name in choices if name in boosted] != list(boosted):
        raise InputError(
            f"`boosted` takes one or more of {', '.join(choices)}, in that order, not {boosted!r}"
        )
    held = [name for name in signature.wrt if name not in boosted]
    if any(x.vector and not x.learned for x in signature.arrays if x.name in held):
        raise InputError(f"`boosted` must name the row of scores of {signature.name}")
    return ScoreLoss(
        kernel, {name: x for name, x in arguments.items() if name in names}, held
    ), others


def split_label(label: Any) -> tuple[Any, tuple[np.ndarray, ...] | None]:
    """The label for the booster, and all the observations unless that label is all of them.

    A booster rounds its label to float32, so the observations have their own copy of the first.
    """
    given = label if isinstance(label, tuple) else (label,)
    if label is None or np.ndim(given[0]) == 0:
        return label, None
    names = [f"label[{i}]" if len(given) > 1 else "label" for i in range(len(given))]
    arrays = list(map(column_or_table, names, given))
    first = arrays[0]
    for name, array in zip(names, arrays, strict=True):
        require_finite(name, array)
        if array.shape[:1] != first.shape[:1]:
            raise InputError(f"{name} has shape {array.shape}, but label[0] has {first.shape}")
    return first, None if len(arrays) == first.ndim == 1 else tuple(x.copy() for x in arrays)


def group_codes(ids: Any) -> np.ndarray | None:
    return None if ids is None else Groups.of(ids).codes


def rows_of(observations: Sequence[np.ndarray] | None, rows: Any) -> tuple[np.ndarray, ...] | None:
    return None if observations is None else tuple(array[rows] for array in observations)
