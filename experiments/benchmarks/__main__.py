"""Speed and memory, as ratios within one run. Prints the tables of docs/evidence/benchmarks.md."""

import argparse

from experiments.benchmarks import (
    angles,
    cliffs,
    convex,
    features,
    grids,
    large,
    live,
    models,
    networks,
    panels,
    peak,
    reading,
    starting,
    traced,
    transfer,
    whole_job,
    wide,
)
from experiments.benchmarks.measure import concluded, machine

SECTIONS = {
    "exponential": grids.exponential,
    "window": grids.window,
    "single": grids.single,
    "cliffs": cliffs.beside_plain,
    "cores": grids.two_cores,
    "peak": peak.shares,
    "panel": panels.long_table,
    "targets": panels.many_targets,
    "logistic": convex.logistic,
    "models": models.beside_default,
    "traced": traced.transformations,
    "risk": traced.large_grid,
    "networks": networks.against_loops,
    "angles": angles.all_pairs,
    "transfer": transfer.scaling,
    "live": live.step,
    "reading": reading.against_pandas,
    "default": whole_job.default,
    "wide": wide.growth,
    "renewals": wide.accuracy,
    "scaling": whole_job.scaling,
    "cold": whole_job.cold_start,
    "first": starting.first_call,
    "xla": starting.without_kernels,
    "features": features.growth,
    "large": large.from_parquet,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    print(machine(), flush=True)
    concluded([target for name in parser.parse_args().only for target in SECTIONS[name]()])


if __name__ == "__main__":
    main()
