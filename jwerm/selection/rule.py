"""What the online rules have in common."""

from collections.abc import Callable
from typing import Any, Protocol

import jax

from jwerm.arrays import Reals
from jwerm.engines.interface import Rounds
from jwerm.engines.xla.replay import play


class Rule(Protocol):
    """Speaks of each row from its experts' forecasts, and learns once its target is known."""

    @property
    def experts(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def start(self, series: int) -> Reals: ...

    def run(self, state: Reals, rounds: Rounds) -> tuple[Reals, Reals]:
        """The next state, and ``issued`` with the new rows filled in."""


def on_cpu(rule: Callable[..., Any], state: Reals, rounds: Rounds, *settings: Any) -> Any:
    """These rules are small and sequential, so an accelerator would only slow them."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return play(rule, state, rounds, *settings)
