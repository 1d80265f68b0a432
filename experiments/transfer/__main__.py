"""Transfer between streams: every detector by every rule, and which of the paper's claims hold."""

import argparse
import json
import sys
import time
from pathlib import Path

from joblib import Parallel, delayed

from experiments.transfer import claims, figure, tables
from experiments.transfer.cases import PARTS, SIZES, Case, cases
from experiments.transfer.measures import Cell, of_default, of_paper


def measure(case: Case, detector: str, earlier: list[Cell]) -> list[Cell]:
    """Measure one run. The paper's rules are taken from earlier cells, if those have them."""
    default = of_default(case, detector)
    renewed = {cell.rule for cell in default}
    of_run = [cell for cell in earlier if (cell.case, cell.detector) == (case.name, detector)]
    paper = [cell for cell in of_run if cell.rule not in renewed]
    return (paper or of_paper(case, detector)) + default


def run(
    parts: list[str],
    size: str,
    journeys: Path | None,
    folder: Path,
    jobs: int = -1,
    paper_from: Path | None = None,
) -> list[Cell]:
    earlier = [] if paper_from is None else _cells_in(paper_from, size)
    start, found = time.perf_counter(), cases(parts, SIZES[size], journeys)
    work = (
        delayed(measure)(case, detector, earlier) for case in found for detector in case.detectors
    )
    cells = []
    for some in Parallel(jobs, return_as="generator")(work):
        cells += some
        print(
            f"{time.perf_counter() - start:.0f} s: {some[0].case}, {some[0].detector}",
            file=sys.stderr,
        )
    record = {"size": size, "settings": vars(SIZES[size]), "parts": parts}
    lines = ",\n".join(json.dumps(cell._asdict()) for cell in cells)
    text = f'{json.dumps(record)[:-1]}, "cells": [\n{lines}\n]}}\n'
    (folder / "transfer.json").write_text(text, encoding="utf-8")
    if "streams" in parts:
        figure.against_streams(cells).savefig(folder / "streams.png", dpi=90)
    tables.report(cells)
    claims.report(cells)
    return cells


def _cells_in(file: Path, size: str) -> list[Cell]:
    record = json.loads(file.read_text(encoding="utf-8"))
    if record["size"] != size:
        sys.exit(f"{file} is of the size {record['size']}; give that as --size.")
    return [Cell(**cell) for cell in record["cells"]]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run python -m experiments.transfer", description=__doc__
    )
    parser.add_argument("folder", type=Path, nargs="?", help="the following-distance CSV files")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--size", choices=SIZES, default="quick")
    parser.add_argument("--out", type=Path, default=Path("build/transfer"), help="a folder")
    parser.add_argument(
        "--paper-from", type=Path, help="an earlier transfer.json; only the default is run again"
    )
    arguments = parser.parse_args()
    folder = arguments.folder
    parts = arguments.only or [part for part in PARTS if folder or part != "following"]
    if "following" in parts and not (folder and any(folder.glob("*.csv"))):
        parser.error("give a folder of CSV files, before --only, for following")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{arguments.out} cannot be made a folder: {error.strerror}")
    run(parts, arguments.size, folder, arguments.out, paper_from=arguments.paper_from)


if __name__ == "__main__":
    main()
