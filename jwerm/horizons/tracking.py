"""A panel that goes on: its rows, and an earlier state from which a revision can be replayed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jwerm.data.design.calendar import rhythm_of
from jwerm.data.refusals import SeriesError
from jwerm.history import cautions
from jwerm.history.long_gaps import Gaps
from jwerm.history.reach import Reach
from jwerm.history.row_times import RowTimes
from jwerm.horizons import replay
from jwerm.horizons.outlook import Outlook
from jwerm.horizons.replay import Kept
from jwerm.horizons.settings import Settings
from jwerm.horizons.table import merging
from jwerm.horizons.table.layout import Layout
from jwerm.horizons.table.reading import require_no_codes
from jwerm.horizons.table.table import Table


class Taken(NamedTuple):
    """What became of a call's rows.

    Attributes:
        refused: The message for each series that was skipped.
    """

    tracked: "Tracked"
    outlook: Outlook
    notes: list[str]
    refused: dict[str, str]


@dataclass(frozen=True)
class Tracked:
    """It is never changed, so a call that fails loses nothing.

    Attributes:
        earlier: A state that has read none of the periods that have changed since.
    """

    layout: Layout
    settings: Settings
    reach: Reach
    earlier: Kept | None = None

    def refreshed(self) -> tuple["Tracked", Outlook]:
        """Forecast from the last targets, and keep the latest state that lies beyond the reach."""
        keep_before = merging.first_revisable(self.layout, self.reach)
        plan, state, kept = replay.refreshed(self.layout, self.settings, self.earlier, keep_before)
        outlook = Outlook(self.layout, plan, self.settings.levels, state.latest)
        return replace(self, earlier=kept), outlook

    def taking(self, new: Table, allow_gap: bool, skips: bool) -> Taken:
        """Take later rows. If it ``skips``, a series whose rows are refused is left as it was."""
        refused: dict[str, str] = {}
        while True:
            try:
                return self._taking(new, allow_gap)._replace(refused=refused)
            except SeriesError as error:
                if not (skips and error.messages.keys() - refused.keys()):
                    raise
                refused |= error.messages
                new = merging.without(new, refused, self.layout.table.schema.count)

    def _taking(self, new: Table, allow_gap: bool) -> Taken:
        old = self.layout
        gaps_after(old.table, allow_gap=True).checked(new.schema, _targets(new), allow_gap)
        if not allow_gap:
            merging.require_abreast(old, new)
        table, since, notes = merging.merged(old, new, self.reach)
        require_no_codes(table)
        layout, earlier = Layout.of(table, self.settings.horizon), self.earlier
        if earlier and (since < earlier.read or _shape(layout) != _shape(old)):
            earlier = None
        tracked, outlook = replace(self, layout=layout, earlier=earlier).refreshed()
        return Taken(tracked, outlook, [*notes, *cautions.new_series(_begun(old, layout))], {})


def gaps_after(table: Table, allow_gap: bool) -> Gaps:
    """Refuse a target that lies far beyond the others, unless that is allowed."""
    return Gaps.init().checked(table.schema, _targets(table), allow_gap)


def _targets(table: Table) -> RowTimes:
    has_target = ~np.isnan(table.target)
    at = slice(None) if has_target.all() else has_target
    return RowTimes(table.series[at], table.time[at], table.target[at])


def _shape(layout: Layout) -> tuple[object, ...]:
    """Give all that a state takes for granted about the periods that it has read."""
    panel = layout.panel
    return (
        int(layout.times[0]),
        rhythm_of(layout.calendar),
        [*panel.ahead],
        [*panel.past],
        len(panel.totals),
    )


def _begun(old: Layout, new: Layout) -> list[str]:
    """Name the series that have had their first targets."""
    had, have = (np.array(own.keys.labels)[own.panel.last >= 0] for own in (old, new))
    return have[~np.isin(have, had)].tolist()
