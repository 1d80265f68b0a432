"""The result of a backtest."""

from functools import cached_property
from typing import Any

import numpy as np

from jwerm.arrays import Flags, Reals
from jwerm.backtesting.schemes import tabulate
from jwerm.backtesting.scores import Scores
from jwerm.backtesting.stream import Stream
from jwerm.backtesting.verdict import Findings, verdict
from jwerm.features.data import Data
from jwerm.selection.memory import equivalent_half_life, mixed_profile, weighted_median


class Backtest:
    """Forecasts for n rows, and the record of G schemes. Print it for the verdict.

    Every loss is a mean squared error over the same ``scored`` rows.

    Attributes:
        forecast: (n,) what the mix predicted for each row. NaN in the warm-up, and where a feature
            is missing.
        forecast_loss: The loss of ``forecast``.
        baseline_loss: The loss of full history.
        last_value_loss: The loss of repeating the last known target.
        loss: (G,) each scheme's loss. Its minimum is hindsight: nobody could have picked it then.
        schemes: One row a scheme, with its ``loss``, its ``share`` of the latest forecast, and the
            scored rows at which it had ``no_fit`` or was ``shrunk``.
        half_life: The memory of the mix in rows: the share-weighted median half-life.
        last_value_share: The last value's share of the latest forecast.
        baseline_share: The share of full history, where that was added to the user's grid.
        set_aside: The rows that the default did not learn from, because of an absurd cell.
        predictions, leverage, coefficients: As in a walk-forward if kept, else None.
        engine: ``"native"`` or ``"xla"``.
        feature_names: The input's column names, or x0, x1, ...
        index: The input's pandas index, if it had one.
    """

    def __init__(
        self,
        data: Data,
        stream: Stream,
        forecast: Reals,
        scores: Scores,
        table: dict[str, np.ndarray],
        kept: dict[str, Reals],
    ) -> None:
        self._schema, self._stream = data.schema, stream
        self._incomplete = scores.incomplete
        self.forecast, self.index, self.feature_names = forecast, data.index, data.schema.labels
        self.engine, self.set_aside = stream.engine.name, stream.set_aside
        self.predictions, self.leverage, self.coefficients = (
            kept[name].swapaxes(0, 1) if name in kept else None
            for name in ("predictions", "leverage", "coefficients")
        )
        self.loss = scores.schemes / scores.rows
        self.forecast_loss = float(scores.forecast / scores.rows)
        self.baseline_loss = float(scores.full_history / scores.rows)
        self.last_value_loss = float(scores.last_value / scores.rows)

        shares, beside = stream.shares[:-1], float(stream.shares[-1])
        self.last_value_share = beside if stream.recipe.is_default else 0.0
        self.baseline_share = beside - self.last_value_share
        counts = {"no_fit": scores.no_fit, "shrunk": scores.shrunk}
        self.schemes = tabulate(table | {"loss": self.loss, "share": shares} | counts)
        half_lives = equivalent_half_life(table["half_life"], table["n_eff"], len(forecast))
        self._shares = np.append(shares, self.baseline_share)
        if not self._shares.sum() > 1e-6:  # The last value has it all; the best scheme stands in.
            self._shares = 1.0 * (np.arange(len(self._shares)) == self.loss.argmin())
        self.half_life = weighted_median(np.append(half_lives, np.inf), self._shares)
        self._findings = Findings(
            rows=len(forecast),
            scored=scores.rows,
            features=data.schema.width,
            timeline=str(stream.timeline),
            engine=self.engine,
            forecast_loss=self.forecast_loss,
            baseline_loss=self.baseline_loss,
            last_value_loss=self.last_value_loss,
            unforgetting_loss=self.loss.min(where=half_lives == np.inf, initial=self.baseline_loss),
            half_life=self.half_life,
            last_value_share=self.last_value_share,
            incomplete=len(self._incomplete),
            set_aside=len(self.set_aside),
            schemes=self.schemes,
        )

    @property
    def scored(self) -> Flags:
        """(n,) the rows that the losses are taken over: complete, and past the warm-up."""
        scored = ~np.isnan(self.forecast)
        scored[self._incomplete] = False
        return scored

    @property
    def forgetting_helps(self) -> bool:
        """Whether the forecast beat every scheme that forgets nothing, by 1% or more."""
        return self._findings.forgetting_helps

    @cached_property
    def sample_weight(self) -> Reals:
        """(n,) weights that average 1, as a starting point for any other learner.

        They are the schemes' profiles, each normalised and cut off at zero, averaged by share.
        Rows that are incomplete or were set aside get none.
        """
        usable = np.ones(len(self.forecast), dtype=bool)
        usable[self._incomplete] = usable[self.set_aside] = False
        recipe = self._stream.recipe
        shares = self._shares[:-1].reshape(len(recipe.weights), -1).sum(axis=1)
        return mixed_profile(recipe.weights, shares, self._shares[-1], usable)

    def predict(self, X: Any) -> Reals:
        """Forecasts for the m rows that follow the table, shape (m,). The result is not changed.

        The first ``delay`` of them are what a longer backtest would have issued. Later ones use all
        the targets in the table.
        """
        return self._stream.forecast(self._schema.read(X))

    def __repr__(self) -> str:
        return verdict(self._findings)
