"""How good jwerm's forecasts are: on a folder of real tables, beside peers, and in simulations.

A table is a Parquet or CSV file with a target `y`, numeric features, and optionally `time` and
`series`. An optional reference.json gives for each run "NAME@DELAY" its `delay`, its
`first_scored_row` and the loss of the `best_plain` scheme.
"""

import argparse
from pathlib import Path

from experiments.drift import (
    causes,
    changes,
    families,
    grids,
    intervals,
    models,
    papers,
    rules,
    simulations,
)

SECTIONS = {
    "grids": lambda arguments: grids.report(arguments.folder),
    "families": lambda arguments: families.report(arguments.folder),
    "simulations": lambda _: simulations.costs(),
    "rules": lambda arguments: rules.report(arguments.folder),
    "papers": lambda arguments: papers.report(arguments.victoria),
    "intervals": lambda arguments: intervals.report(arguments.folder),
    "verdicts": lambda _: simulations.verdicts(),
    "causes": lambda _: causes.report(),
    "changes": lambda _: changes.report(),
    "binary": lambda arguments: models.binary(arguments.folder),
    "trees": lambda arguments: models.trees(arguments.folder),
    "curves": lambda _: models.curves(),
}
NEED_TABLES = {"grids", "families", "rules", "intervals", "binary", "trees"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python -m experiments.drift", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="for the sections on real data")
    parser.add_argument("--victoria", type=Path, help="victoria_daily.csv, for papers")
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    arguments = parser.parse_args()
    folder, victoria = arguments.folder, arguments.victoria
    if folder and not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    if victoria and not victoria.is_file():
        parser.error(f"{victoria} is not a file")
    names = arguments.only or [name for name in SECTIONS if folder or name not in NEED_TABLES]
    if not folder and (lacking := NEED_TABLES.intersection(names)):
        parser.error(f"give a folder of tables, before --only, for {', '.join(sorted(lacking))}")
    for name in names:
        SECTIONS[name](arguments)


if __name__ == "__main__":
    main()
