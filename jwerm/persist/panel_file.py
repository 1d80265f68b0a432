"""The file of a forecaster that has a horizon: its rows, and one earlier state.

The rows are all that it needs, so a release that learns otherwise can drop the state.
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple, cast

import numpy as np

from jwerm.common.arguments import Length, Path
from jwerm.history.reach import Reach
from jwerm.horizons import replay
from jwerm.horizons.online.delayed import Delayed
from jwerm.horizons.online.state import State
from jwerm.horizons.replay import Kept
from jwerm.horizons.settings import Settings
from jwerm.horizons.table.layout import Layout
from jwerm.horizons.table.table import Table
from jwerm.horizons.tracking import Tracked
from jwerm.persist import archive, design_file, forecaster_file, settings
from jwerm.persist.archive import Archive, Checksums
from jwerm.persist.forecaster_file import Notes
from jwerm.persist.settings import Specs

METHOD = 1
"""It goes up whenever a state of the same rows would differ. Another method's state is not used."""


class Contents(NamedTuple):
    arguments: settings.Settings
    tracked: Tracked
    notes: Notes


def write(
    path: Path, specs: Specs, tracked: Tracked, notes: Notes, expected: Checksums | None
) -> Checksums:
    table, kept = tracked.layout.table, tracked.earlier
    header = {
        "settings": specs,
        "schema": asdict(table.schema),
        "design": design_file.saved(table.design),
        "panel": {
            "features": list(table.features),
            "ahead": table.ahead,
            "holidays": table.holidays,
            "numbered": table.numbered,
            "kept": kept and {"method": METHOD, "seasons": kept.seasons, "read": kept.read},
        },
    }
    arrays = {"rows": _rows(table), "kept": kept and kept.state}
    return forecaster_file.write_checked(path, header, arrays, notes, expected)


def contents(file: Archive, checked: Callable[[settings.Settings], Settings]) -> Contents:
    arguments = settings.restored(file.header["settings"], {})
    own, table = checked(arguments), _table(file)
    layout = Layout.of(table, own.horizon)
    reach = Reach.checked(cast(Length, arguments["reach"]), table.schema)
    tracked = Tracked(layout, own, reach, _kept(file, layout, own))
    return Contents(arguments, tracked, Notes(**file.header["notes"]))


def _rows(table: Table) -> dict[str, object]:
    features = list(table.features.values())
    return {
        "series": table.series,
        "time": table.time,
        "target": table.target,
        "features": features,
    }


def _table(file: Archive) -> Table:
    schema, panel = forecaster_file.schema_in(file), file.header["panel"]
    design = design_file.restored(file.header["design"], schema.clock)
    count, names = len(file.arrays["rows.target"]), panel["features"]
    codes, values = np.empty(count, np.int64), np.empty(count)
    like = Table(schema, design, codes, codes, values, dict.fromkeys(names, values))
    rows = archive.filled({"rows": _rows(like)}, file.arrays)["rows"]
    series, time, target = (np.asarray(rows[name]) for name in ("series", "time", "target"))
    if not 0 <= series.min() <= series.max() < schema.count:
        raise ValueError("its rows name a series that it does not have")
    features = dict(zip(names, np.asarray(rows["features"]), strict=True))
    lists = (tuple(panel[name]) for name in ("ahead", "holidays", "numbered"))
    return Table(schema, design, series, time, target, features, *lists)


def _kept(file: Archive, layout: Layout, own: Settings) -> Kept | None:
    kept = file.header["panel"]["kept"]
    if not kept or kept["method"] != METHOD:
        return None
    seasons = tuple(kept["seasons"])
    like = State.init(replay.plan_for(layout, own, seasons), len(own.levels))
    if len(file.arrays["kept.own_products.known"]):
        shape = like.own_products.known.shape[1:]
        like = like._replace(own_products=Delayed.init(layout.panel.series, *shape))
    state = archive.filled({"kept": like}, file.arrays)["kept"]
    return Kept(state, seasons, layout.keys.rows, kept["read"])
