"""Choosing the cheapest guards that catch all known failures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symloss.accuracy.points import joined
from symloss.guards.candidates import Guard, all_of
from symloss.guards.costs import CandidateCosts, Hits
from symloss.guards.failures import Failures
from symloss.ir import ops

_MAX_GUARDS = 12
# So many of the most telling tests are also tried in pairs.
_SHORTLIST = 32
# A share of the formula's own cost that each guard adds, since a short cover is less of a fluke.
_SURCHARGE = 0.08


class _Choice(NamedTuple):
    # Two of the candidates that must both fail, or the same one twice.
    indices: tuple[int, ...]
    cost: float


class Cover:
    """Failures are added as they are found, and the choice of guards is revised."""

    def __init__(self, candidates: CandidateCosts) -> None:
        self._candidates = candidates
        self._hits = Hits([], np.zeros((len(candidates.guards), 0), np.uint8))
        self._needed = np.zeros(0, np.uint8)
        self._surcharge = 0.0
        self._chosen: list[_Choice] = []
        self._has_scale = np.array([guard.has_scale for guard in candidates.guards])
        self._can_pair = np.array([x is not None for x in candidates.conditions], bool)

    @property
    def guards(self) -> list[Guard]:
        outputs, guards = self._candidates.outputs, list(self._candidates.standing)
        for indices, _ in self._chosen:
            parts = [self._candidates.guards[index] for index in dict.fromkeys(indices)]
            guards.append(parts[0] if len(parts) == 1 else all_of(parts, outputs))
        return guards

    def add(self, failures: Sequence[Failures], caution: float) -> bool:
        """Whether a few guards catch these failures as well as the earlier ones.

        More `caution` prefers fewer and simpler guards, which flag more samples.
        """
        self._surcharge = _SURCHARGE * caution * self._candidates.plain_cost
        self._record(failures)
        starts = [self._chosen, []] if self._chosen else [[]]
        covers = [cover for start in starts if (cover := self._completed(start)) is not None]
        if not covers:
            return False
        self._chosen = min(covers, key=self._total)
        if any(map(self._is_estimate, self._chosen)):
            # Its slopes are paid for, and it is surer than fixed ratios: the other outputs get one.
            guards = enumerate(self._candidates.guards)
            loosest = {guard.node: i for i, guard in guards if guard.op is ops.ESTIMATED}
            start = [_Choice((i, i), self._candidates.costs[i]) for i in loosest.values()]
            self._chosen = self._completed(start) or self._chosen
        return len(self._chosen) <= _MAX_GUARDS

    def patch(self, failures: Sequence[Failures]) -> bool:
        """As `add`, but every guard stays, so that no sample is caught less than before."""
        self._record(failures)
        more = self._greedy(self._missed(self._chosen))
        self._chosen += more or []
        return more is not None

    def _record(self, failures: Sequence[Failures]) -> None:
        by_shape: dict[object, list[Failures]] = {}
        for found in failures:
            by_shape.setdefault((found.points.type, found.points.columns), []).append(found)
        for group in by_shape.values():
            points = joined([found.points for found in group])
            hits = self._candidates.hits([points])
            needed = np.packbits(np.hstack([found.required for found in group]))
            # A guard that slows typical samples down is not worth an infinity's sign.
            needed |= np.bitwise_or.reduce(hits.samples[self._candidates.is_quiet], axis=0)
            needed &= ~self._candidates.standing_hits([points])
            self._hits = self._hits.extended(hits)
            self._needed = np.hstack([self._needed, needed])

    def _caught(self, choice: _Choice) -> np.ndarray:
        if choice.indices[0] == choice.indices[1]:
            return np.asarray(self._hits.samples[choice.indices[0]])
        return np.asarray(self._hits.of_pairs(*np.array(choice.indices)[:, None])[0])

    def _missed(self, choices: Sequence[_Choice]) -> np.ndarray:
        missed = self._needed.copy()
        for choice in choices:
            missed &= ~self._caught(choice)
        return missed

    def _is_estimate(self, choice: _Choice) -> bool:
        return self._candidates.guards[choice.indices[0]].op is ops.ESTIMATED

    def _completed(self, start: list[_Choice]) -> list[_Choice] | None:
        """A cover grown from these guards, less needless ones and with dear ones replaced."""
        if (rest := self._greedy(self._missed(start))) is None:
            return None
        chosen = start + rest
        for steps in (0, 2):
            for choice in sorted(chosen, key=lambda choice: -choice.cost):
                kept = [other for other in chosen if other is not choice]
                allowed = 0 if self._is_estimate(choice) and choice in start else steps
                others = self._greedy(self._missed(kept), self._total([choice]), allowed)
                chosen = chosen if others is None else kept + others
        return chosen

    def _greedy(
        self, missed: np.ndarray, budget: float = np.inf, steps: int = 2 * _MAX_GUARDS
    ) -> list[_Choice] | None:
        """Guards for less than the budget: one that catches all, or the best buy and then more."""
        if not missed.any():
            return []
        if not steps or budget < self._surcharge:
            return None
        indices, gains, own_costs = self._offers(missed)
        costs = own_costs + self._surcharges(indices)
        gains = gains * (costs < budget)
        if not gains.any():
            return None

        def offer(index: np.intp) -> _Choice:
            return _Choice(tuple(indices[:, index].tolist()), own_costs[index])

        complete = gains == _count(missed)
        best = [offer(np.where(complete, costs, np.inf).argmin())] if complete.any() else None
        # One test that explains most failures is worth more than several that each fit a few.
        first = offer((gains**3 / costs).argmax())
        if [first] != best:
            left = (self._total(best) if best else budget) - self._total([first])
            rest = self._greedy(missed & ~self._caught(first), left, steps - 1)
            best = best if rest is None else [first, *rest]
        return best

    def _total(self, choices: Sequence[_Choice]) -> float:
        return sum(x.cost + self._surcharges(np.array(x.indices)) for x in choices)

    def _surcharges(self, indices: np.ndarray) -> np.ndarray:
        """Each guard may be a fluke, the more so if it has two tests or compares with a number."""
        scales = self._has_scale[indices].sum(axis=0) / (1 + (indices[0] == indices[1]))
        return np.asarray(self._surcharge * (1 + (indices[0] != indices[1]) / 5 + scales))

    def _offers(self, missed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Guards and pairs of tests: their two indices, the failures they catch, and their cost."""
        candidates, every = self._candidates, np.arange(len(self._candidates.guards))
        gains = _count(self._hits.samples & missed)
        share = gains / _count(missed)
        promise = self._can_pair * (share * share) * (share * share) * (1 - candidates.rates)
        ranked = np.argsort(-promise / (candidates.rates + 0.1), kind="stable")[: 4 * _SHORTLIST]
        # Many tests are the same test of a multiple.
        distinct = {
            (gains[i], candidates.rates[i], candidates.work[i]): i
            for i in ranked[::-1]
            if promise[i]
        }
        shortlist = ranked[np.isin(ranked, list(distinct.values()))][:_SHORTLIST]
        first, second = (shortlist[x] for x in np.triu_indices(len(shortlist), 1))
        pair_gains = _count(self._hits.of_pairs(first, second) & missed)
        indices = np.hstack([[every, every], [first, second]])
        costs = np.hstack([candidates.costs, candidates.pair_costs(first, second)])
        return indices, np.hstack([gains, pair_gains]), costs


def _count(bits: np.ndarray) -> np.ndarray:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=int))
