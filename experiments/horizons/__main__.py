"""How good and how quick forecasts of many steps are, beside statsforecast and mlforecast.

The folder has a long table NAME.parquet for each task, with `series`, `time`, `y` and any features
that are known ahead. Its reference.json gives each task's `horizon`, `windows` and `season`, and
any published scores.
"""

import argparse
from pathlib import Path

from experiments.horizons import accuracy, etth2, load, timing, walmart
from experiments.horizons.rivals import Rivals
from experiments.horizons.tasks import read_reference, read_task

SECTIONS = {
    "tasks": lambda given, rivals: accuracy.report(given.folder, given.tasks, rivals),
    "etth2": lambda given, _: etth2.report(given.folder / TABLES["etth2"]),
    "load": lambda given, rivals: load.report(given.folder / TABLES["load"], rivals),
    "walmart": lambda given, rivals: walmart.report(given.walmart, rivals),
    "speed": lambda given, rivals: timing.speed(read_task(given.folder, "m3_monthly"), rivals),
    "scale": lambda given, _: timing.scale(given.sizes),
}
TABLES = {
    "tasks": "reference.json",
    "etth2": "etth2.parquet",
    "load": "post_covid_load.parquet",
    "speed": "m3_monthly.parquet",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run python -m experiments.horizons", description=__doc__
    )
    parser.add_argument("folder", type=Path, nargs="?", help="for all but walmart and scale")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="else all that have their data")
    parser.add_argument("--tasks", nargs="+", help="some of those in reference.json")
    parser.add_argument("--walmart", type=Path, help="Walmart_Store_sales.csv")
    parser.add_argument("--sizes", nargs="+", type=int, default=[3000, 30000], help="for scale")
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the rivals' forecasts")
    parser.add_argument("--rivals-python", help="a Python that has them; else uv installs them")
    given = parser.parse_args()
    if given.folder and not given.folder.is_dir():
        parser.error(f"{given.folder} is not a folder")
    if given.walmart and not given.walmart.is_file():
        parser.error(f"{given.walmart} is not a file")
    lacks = {
        section: f"a folder with {name}"
        for section, name in TABLES.items()
        if not (given.folder and (given.folder / name).is_file())
    } | ({} if given.walmart else {"walmart": "--walmart FILE"})
    for section in lacks.keys() & set(given.only or ()):
        parser.error(f"{section} needs {lacks[section]}")
    if given.tasks and "tasks" not in lacks:
        for name in set(given.tasks).difference(known := read_reference(given.folder)):
            parser.error(f"{name} is not a task; choose among {', '.join(known)}")
    rivals = None if given.no_rivals else Rivals(given.rivals_python, given.cache)
    for section in given.only or SECTIONS:
        if section in lacks:
            print(f"\nThe section {section} is left out, for it needs {lacks[section]}.")
        else:
            SECTIONS[section](given, rivals)


if __name__ == "__main__":
    main()
