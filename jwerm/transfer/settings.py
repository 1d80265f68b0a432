"""The options of a run, and the two presets that fill them in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from jwerm.common.checks import choice, flag, integer, not_negative, number
from jwerm.errors import InputError
from jwerm.models.linear.model import Linear
from jwerm.online.timeline import Offset, Timeline
from jwerm.transfer.base_models import ModelChoice, learner
from jwerm.transfer.detectors import DETECTORS
from jwerm.transfer.streams import NEXT_ROW

SELECTIONS = "none", "p-thresh", "mi-thresh", "cs-thresh", "cs-clust"
DISTANCES = "conceptual", "predictions", "random"


@dataclass(frozen=True)
class Settings:
    """The arguments of ``run``, with none left open."""

    preset: str
    model: ModelChoice
    pool: int | None
    tolerance: float | None
    detector: str = "adwin"
    selection: str = "cs-clust"
    window: int = 90
    distance: str = "conceptual"
    sender_filter: bool = False
    drift_threshold: float = 0.5
    delta: float = 0.02
    p_threshold: float = 0.2
    mi_threshold: float = 0.2
    cs_threshold: float = 0.4
    variance_share: float = 0.999
    warm_up: float | None = None
    seed: int = 0
    delay: Offset = NEXT_ROW.length

    @property
    def as_published(self) -> bool:
        """Whether the run follows the paper's method, and not the default."""
        return self.preset == "paper"

    @property
    def cadence(self) -> int:
        """The meta-learner is refitted every so many rows."""
        return self.window // 2

    @classmethod
    def of(cls, preset: str, **given: object) -> "Settings":
        """Check the arguments of ``run``, and take those that are None from the preset."""
        if _choice("preset", preset, ("default", "paper")) == "default":
            settings = cls("default", Linear(ridge=1), pool=64, tolerance=None)
        else:
            from sklearn.svm import SVR

            model = SVR(kernel="linear", C=0.1, epsilon=0.02, tol=0.01)
            settings = cls("paper", model, pool=None, tolerance=0.1)
        checked = {k: _CHECKS[k](k, value) for k, value in given.items() if value is not None}
        if settings.as_published and "pool" in checked:
            raise InputError("The paper's method keeps every model; leave out pool or the preset.")
        if not settings.as_published and "warm_up" in checked:
            raise InputError('warm_up is for preset="paper"; the default forecasts from row 1.')
        return replace(settings, **checked)

    @classmethod
    def checked(cls, arguments: Mapping[str, object]) -> "Settings":
        """Check all the arguments of a forecaster, and that its base model can be made."""
        options = dict(arguments)
        settings = cls.of(str(options.pop("preset")), **options)
        learner(settings.model, settings.seed)
        return settings


def _choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Check a name, which may be in any letter case and have underscores for hyphens."""
    spelt = value.lower().replace("_", "-") if isinstance(value, str) else value
    return choice(name, spelt, choices)


def _share(name: str, value: object) -> float:
    return number(name, value, lambda v: (v > 0) & (v <= 1), "a number above 0 and at most 1")


def _r2(name: str, value: object) -> float:
    return number(name, value, lambda v: (v > -np.inf) & (v <= 1), "an R² of at most 1")


_CHECKS = {
    "detector": lambda name, value: _choice(name, value, DETECTORS),
    "selection": lambda name, value: _choice(name, value, SELECTIONS),
    "distance": lambda name, value: _choice(name, value, DISTANCES),
    "window": lambda name, value: integer(name, value, 10, 10_000),
    "pool": lambda name, value: integer(name, value, 1, 1000),
    "seed": lambda name, value: integer(name, value, 0, 2**32 - 1),
    "delay": lambda _, value: Timeline.checked(value, 1, pooled=False).delay,
    "model": lambda _, value: value,
    "sender_filter": flag,
    "tolerance": not_negative,
    "warm_up": lambda name, value: number(name, value, np.isfinite, "a finite number"),
    "drift_threshold": _r2,
    "p_threshold": _r2,
    "delta": _share,
    "mi_threshold": _share,
    "cs_threshold": _share,
    "variance_share": _share,
}
