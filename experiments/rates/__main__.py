"""Do the rates of Brock and Nagler hold? Each experiment writes a figure and a JSON file."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from experiments.markdown import print_header, print_row
from experiments.rates.report import Report

NAMES = (
    "linear",
    "steps",
    "networks",
    "families",
    "mixing",
    "uniformity",
    "smooth",
    "breaks",
    "variance",
)


def run(name: str, size: str, folder: Path, seed: int = 0) -> Report:
    experiment = import_module(f"experiments.rates.{name}")
    report = Report(name, size, experiment.SIZES[size], seed)
    experiment.run(report.settings, report)
    report.write(folder)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python -m experiments.rates", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}. By default, all"
    )
    parser.add_argument("--size", choices=["quick", "full"], default="quick")
    parser.add_argument("--out", type=Path, default=Path("build/rates"), help="a folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"there is no experiment {unknown[0]}; choose from {', '.join(NAMES)}")
    if arguments.seed < 0:
        parser.error("give a seed of 0 or more")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{arguments.out} cannot be made a folder: {error.strerror}")
    missed = False
    for name in arguments.names or NAMES:
        report = run(name, arguments.size, arguments.out, arguments.seed)
        print_header(name, "Quantity", ["Measured (95% interval)", "Theory", "Target", ""])
        for finding in report.findings:
            print_row(finding.name, finding.cells())
        missed |= any(finding.met is False for finding in report.findings)
    sys.exit(missed)


if __name__ == "__main__":
    main()
