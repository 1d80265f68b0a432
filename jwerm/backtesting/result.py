"""The result of a backtest."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from jwerm.arrays import Flags, Reals
from jwerm.backtesting.schemes import tabulate
from jwerm.backtesting.scores import Record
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
        clipped: The rows that it predicted from a feature pulled in to its fence.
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
        record: Record,
        table: dict[str, np.ndarray],
        kept: dict[str, Reals],
    ) -> None:
        recipe, losses = stream.recipe, record.losses
        self._schema, self._stream, self._incomplete = data.schema, stream, record.incomplete
        self.forecast, self.index, self.feature_names = forecast, data.index, data.schema.labels
        self.engine, self.set_aside, self.clipped = (
            stream.engine.name,
            record.set_aside,
            record.clipped,
        )
        self.predictions, self.leverage, self.coefficients = (
            kept[name].swapaxes(0, 1) if name in kept else None
            for name in ("predictions", "leverage", "coefficients")
        )
        grid = slice(recipe.schemes)
        self.loss, self.baseline_loss = losses.schemes[grid], float(losses.schemes[recipe.baseline])
        self.forecast_loss, self.last_value_loss = losses.forecast, losses.last_value

        shares, beside = stream.mix.shares[grid], float(stream.mix.shares[-1])
        self.last_value_share = beside if recipe.is_default else 0.0
        self.baseline_share = beside - self.last_value_share
        counts = {"no_fit": record.no_fit[grid], "shrunk": record.shrunk[grid]}
        self.schemes = tabulate(table | {"loss": self.loss, "share": shares} | counts)
        half_lives = equivalent_half_life(table["half_life"], table["n_eff"], len(forecast))
        self._shares = np.append(shares, self.baseline_share)
        if not self._shares.sum() > 1e-6:  # The last value has it all; the best scheme stands in.
            best = record.ordinary.schemes[grid].argmin()
            self._shares = 1.0 * (np.arange(len(self._shares)) == best)
        self.half_life = weighted_median(np.append(half_lives, np.inf), self._shares)
        self._findings = Findings(
            rows=len(forecast),
            features=data.schema.width,
            timeline=str(stream.timeline),
            engine=self.engine,
            record=record,
            baseline=recipe.baseline,
            schemes=self.schemes,
            half_lives=half_lives,
            half_life=self.half_life,
            last_value_share=self.last_value_share,
        )

    @property
    def scored(self) -> Flags:
        """(n,) the rows that the losses are taken over: complete, and past the warm-up."""
        scored = ~np.isnan(self.forecast)
        scored[self._incomplete] = False
        return scored

    @property
    def forgetting_helps(self) -> bool:
        """Whether the forecast beat every scheme that forgets nothing, by 1% or more.

        Rows that an absurd cell touches are left out of this comparison.
        """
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
        return mixed_profile(recipe.weights, shares, self._shares[-1], usable, recipe.max_rows)

    def predict(self, X: Any) -> Reals:
        """Forecasts for the m rows that follow the table, shape (m,). The result is not changed.

        The first ``delay`` of them are what a longer backtest would have issued. Later ones use all
        the targets in the table.
        """
        forecast, clipped = self._stream.forecast(self._schema.read(X))
        if clipped.any():
            warnings.warn(
                f"Row {clipped.argmax()} of X ({clipped.sum()} in all) has a feature far outside "
                "its column's past, and was predicted from a clipped value.",
                stacklevel=2,
            )
        return forecast

    def __repr__(self) -> str:
        return verdict(self._findings)
