"""Measure the robust errors of `rolling`: ``python -m experiments.robust [coverage|speed]``."""

import sys

from experiments.robust import coverage, speed

SECTIONS = {
    "coverage": (coverage.single_series, coverage.pooled_panels),
    "speed": (speed.costs, speed.against_statsmodels),
}

for section in sys.argv[1:] or SECTIONS:
    for measure in SECTIONS[section]:
        measure()
