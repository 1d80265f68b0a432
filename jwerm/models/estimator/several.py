"""A list of the user's estimators, which is crossed with the weights."""

from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Shaped

from jwerm.common.arrays import Integers
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.estimator.model import Estimator
from jwerm.models.estimator.worker import EstimatorLike
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Model, Setup
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights


class Estimators(Model):
    """Each estimator is one setting, known by its place in the list. The first is the baseline."""

    is_costly = keeps_objects = judges_cadences = True

    def __init__(self, estimators: Sequence[EstimatorLike | Estimator]) -> None:
        if not estimators:
            raise InputError("model is an empty list; give one estimator or more.")
        self.estimators = [_member(place, own) for place, own in enumerate(estimators)]
        kinds = [(own.classifies, own.gives_probabilities) for own in self.estimators]
        if others := [place for place, kind in enumerate(kinds) if kind != kinds[0]]:
            raise InputError(
                f"model[0] and model[{others[0]}] predict different things; list only regressors, "
                "only classifiers with predict_proba, or only classifiers without it."
            )

    @property
    def has_coefficients(self) -> bool:  # ty: ignore[incompatible-property-override]
        return all(own.has_coefficients for own in self.estimators)

    @property
    def classifies(self) -> bool:
        return self.plain().classifies

    @property
    def gives_probabilities(self) -> bool:
        return self.plain().gives_probabilities

    def plain(self) -> Estimator:
        return self.estimators[0]

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        return {"estimator": np.arange(len(self.estimators))}

    def checked_loss(self, loss: Loss | None) -> Loss:
        return self.plain().checked_loss(loss)

    def is_searched(self, loss: Loss) -> bool:
        return True

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        return Interleaved([own.learner(weights, setup) for own in self.estimators])

    def __repr__(self) -> str:
        return repr([own.estimator for own in self.estimators])


def _member(place: int, given: EstimatorLike | Estimator) -> Estimator:
    if isinstance(given, Estimator):
        return given
    if isinstance(given, Model | str) or not hasattr(given, "fit"):
        raise InputError(
            f"model[{place}] is {given!r:.60}, but a list holds only estimators or only flax "
            "modules; jwerm's own models take lists as their settings, as in Linear(ridge=[0, 1])."
        )
    return Estimator(given)


class Interleaved(Learner):
    """Learners that keep the same rows, so that they share all of a state but its summaries.

    Their schemes alternate, since the weightings vary slowest.
    """

    def __init__(self, members: list[Learner]) -> None:
        self._members, first = members, members[0]
        self.schemes = len(members) * first.schemes
        self.features, self.width, self.outputs = first.features, first.width, first.outputs

    def init(self, groups: int) -> LearnerState:
        return _joined([own.init(groups) for own in self._members])

    def restored(self, state: LearnerState) -> LearnerState:
        return _joined([own.restored(part) for own, part in self._parted(state)])

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return _joined([own.widened(part, added) for own, part in self._parted(state)])

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        steps = [own.step(part, batch, want) for own, part in self._parted(state)]
        self._note_failure()
        order = np.arange(self.schemes).reshape(len(steps), -1).T.ravel()
        return _joined([after for after, _ in steps]), _stacked([own for _, own in steps], order)

    def answer(
        self, state: LearnerState, queries: Queries, schemes: Integers, want: Collection[str] = ()
    ) -> Predictions:
        weighting, member = np.divmod(schemes, len(self._members))
        parts = [
            own.answer(part, queries, weighting[member == place], want)
            for place, (own, part) in enumerate(self._parted(state))
        ]
        self._note_failure()
        return _stacked(parts, np.argsort(np.argsort(member, kind="stable")))

    def estimators(self, state: LearnerState) -> Shaped[np.ndarray, "groups schemes"]:
        each = np.dstack([own.estimators(part) for own, part in self._parted(state)])
        return each.reshape(len(each), self.schemes)

    def _parted(self, state: LearnerState) -> list[tuple[Learner, LearnerState]]:
        count = len(state.summaries) // len(self._members)
        return [
            (own, state._replace(summaries=state.summaries[place * count : (place + 1) * count]))
            for place, own in enumerate(self._members)
        ]

    def _note_failure(self) -> None:
        failures = (
            f"model[{place}]: {own.failure}"
            for place, own in enumerate(self._members)
            if own.failure
        )
        self.failure = next(failures, None)


def _joined(states: list[LearnerState]) -> LearnerState:
    return states[0]._replace(summaries=tuple(own for state in states for own in state.summaries))


def _stacked(parts: list[Predictions], order: Integers) -> Predictions:
    """Put the members' schemes end to end, and then in an order. Keep the fields that all give."""
    return Predictions._make(
        None if any(own is None for own in fields) else np.concatenate(fields)[order]
        for fields in zip(*parts, strict=True)
    )
