"""The remarks at the foot of the verdict: on the panel, the intervals, the rows and the fits."""

from collections.abc import Iterator

import numpy as np

from jwerm.common.text import counted
from jwerm.evaluation import fit_status
from jwerm.evaluation.findings import Findings


def notes(findings: Findings) -> list[str]:
    return [
        *_on_panel(findings),
        *_on_coverage(findings),
        *findings.design,
        *_on_rows(findings),
        *findings.codes,
        *_on_fits(findings),
    ]


def _on_panel(findings: Findings) -> Iterator[str]:
    table = findings.by_series
    if table is None:
        return
    model = "one pooled model" if findings.timeline.pooled else "a model each"
    memory = "one shared memory" if findings.timeline.shared else "a memory each"
    helped = np.count_nonzero(table.forgetting_helps)
    text = (
        f"{len(table):,} {findings.kinds}, with {model} and {memory}. Judged one by one, "
        f"forgetting clearly helps in {f'{helped:,}' if helped else 'none'}; see by_series."
    )
    if unscored := np.count_nonzero(table.scored_rows == 0):
        text += f" With too few complete rows to be scored: {unscored:,}."
    yield text


def _on_coverage(findings: Findings) -> Iterator[str]:
    for level, share in findings.coverage.items():
        if not np.isnan(share):
            yield f"The {level:g}% intervals held {share:.1%} of the actual values."


def _on_rows(findings: Findings) -> Iterator[str]:
    if findings.incomplete:
        rows = counted(findings.incomplete, "row")
        yield f"Not learnt from or scored: {rows} with a missing value, or no actual value yet."
    for rows, caution in (
        (
            findings.set_aside,
            "Outliers, far outside the past, which were scored but not learnt from",
        ),
        (findings.recurred, "Far outside the past, but learnt from because such values recurred"),
        (findings.clipped, "Forecast with an extreme feature capped"),
    ):
        if rows.total:
            yield f"{caution}: {rows}."


def _on_fits(findings: Findings) -> Iterator[str]:
    schemes, model = findings.schemes, findings.recipe.model
    baseline, rows = findings.recipe.baseline, findings.losses.rows
    if unfitted := int(np.count_nonzero(schemes.no_fit)):
        yield (
            f"{counted(unfitted, 'scheme')} had no fit at some rows, where full history's "
            "forecast was scored instead; see schemes.no_fit."
        )
    shrunk = schemes.shrunk[baseline] / rows if baseline < len(schemes) else 0
    if model.places_knots and shrunk > 0.1:
        yield (
            f"Full history had too few rows near {shrunk:.0%} of those scored, so a short memory "
            "may gain without any drift; see schemes.shrunk."
        )
    for status, text in fit_status.sentences(schemes, "At some rows, ", findings.failure).items():
        is_expected = status in model.expected_statuses and schemes[status][baseline] < rows / 2
        if not is_expected:
            yield text
    if schemes.weight_lost.any():
        yield (
            f"max_rows cut off up to {100 * schemes.weight_lost.max():.3g}% of a scheme's weight; "
            "see schemes.weight_lost."
        )
