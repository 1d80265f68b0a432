"""A backtest's findings in plain words."""

import re
import textwrap
from dataclasses import dataclass

import numpy as np

from jwerm.common.durations import roughly
from jwerm.common.text import aligned, counted, number, printable
from jwerm.evaluation import fit_status
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.gain import Gain
from jwerm.evaluation.scores import NOTABLE, Losses
from jwerm.losses import Loss

AFFORDABLE = 0.02
"""A slower cadence may add this share to the loss."""


@dataclass(frozen=True)
class Wording:
    """The verdict's parts, which the terminal, the report and the notebook each lay out."""

    giveaways: list[str]
    advice: list[str]  # The first sentence is the headline, and the second is on the memory.
    table: list[list[str]]  # The first row holds the headings.
    retraining: str | None  # It introduces that table.
    scope: str
    notes: list[str]

    @classmethod
    def of(cls, found: Findings) -> "Wording":
        scope = (
            f"Scored on {found.losses.rows:,} of {counted(found.rows, 'row')} "
            f"{found.timeline}: {counted(found.schema.width, 'feature')}, "
            f"{counted(len(found.schemes), 'scheme')}, {found.engine} engine."
        )
        notes = [*_panel(found), *_coverage(found), *found.design, *_cautions(found)]
        giveaways = [str(each) for each in (*found.giveaways, found.overlap) if each]
        return cls(giveaways, _advice(found), _table(found), _retraining(found), scope, notes)

    @property
    def plain_notes(self) -> list[str]:
        """The notes, for a reader who has no result to look things up in."""
        return [re.sub(r"; see (by_series|schemes\.\w+)\.", ".", note) for note in self.notes]


def verdict(found: Findings) -> str:
    said = Wording.of(found)
    table = aligned([list(map(printable, row)) for row in said.table])
    blocks = [_filled(" ".join(sentences)) for sentences in (said.giveaways, said.advice)]
    blocks.append(textwrap.indent(table, "  "))
    if said.retraining:
        blocks += [textwrap.fill(said.retraining, 88), textwrap.indent(str(found.retraining), "  ")]
    scope = textwrap.fill(said.scope, 88) if len(said.scope) > 100 else said.scope
    return "\n\n".join([*filter(None, blocks), "\n".join([scope, *map(_filled, said.notes)])])


def _filled(text: str) -> str:
    return "\n".join(map(printable, textwrap.wrap(text, 88, break_on_hyphens=False)))


def heading(score: Loss) -> str:
    return f"mean {score} ({score.detail})" if score.detail else f"mean {score}"


def _retraining(found: Findings) -> str | None:
    if (table := found.retraining) is None or len(table.every) < 2:
        return None
    best = table.loss.min(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        costs = np.nan_to_num(best / best[0], nan=1) - 1
    last = np.append(costs > AFFORDABLE, True).argmax() - 1
    unit = " steps" * (not found.timeline.refit_every.is_time)
    first, affordable = (f"every {table.cadences[k]}{unit}" for k in (0, last))
    if last:
        text = (
            f"Retraining {affordable} would have cost at most {AFFORDABLE:.0%} more than {first}."
        )
    else:
        text = f"Retrain at least {first}: half as often would have cost {percent(costs[1])} more."
    return text + (
        f" That is with each cadence's best memory in hindsight, on {counted(table.rows, 'row')}:"
    )


def _headline(found: Findings) -> str:
    """The forecast against the strongest baseline, on all the scored rows."""
    own, other = found.losses.forecast, found.losses.baselines[found.strongest]
    name, what = (
        f"{found.baseline_names[found.strongest]}, the strongest baseline",
        f" {found.recipe.score}",
    )
    if found.is_exact and not found.has_wild_rows:
        return f"The forecast had the same{what} as full history, which is none."
    if own <= other or is_same(own, other):
        return f"The forecast had {compared(own, other, name, what)}."
    verb = "narrowly loses" if own < (1 + NOTABLE) * other else "loses"
    return f"The forecast {verb} to {name}: it had {compared(own, other, 'that', what)}."


def _advice(found: Findings) -> list[str]:
    losses, gains, what = found.ordinary, found.gains, f" {found.recipe.score}"
    sentences = [_headline(found), _memory(found)]
    if found.has_wild_rows or found.strongest != "full history":
        full = compared(losses.forecast, found.full_history, "full history", what)
        full = f"the same{what} as full history" if found.is_exact else full
        subject = "Without the rows that were set aside, the" if found.has_wild_rows else "The"
        sentences.append(f"{subject} forecast had {full}.")
    sentences.append(f"At 95% confidence, the gain over full history {ranged(gains.baseline)}.")
    if found.current:
        mine = compared(losses.forecast, losses.current, f"your {found.current}", what)
        advice = (
            "" if gains.current.is_supported else ", so the data do not show that a switch pays"
        )
        sentences.append(f"It had {mine}; that gain {ranged(gains.current)}{advice}.")
    parts = {
        "the last value": found.shares.last_value,
        "the running mean": found.shares.mean,
        "seasonal naive": found.shares.seasonal,
    }
    if listed := [f"{share:.0%} {name}" for name, share in parts.items() if share >= 0.05]:
        sentences.append(f"The latest forecast is {' and '.join(listed)}.")
    if gains.forgetting_helps:
        sentences.append(_single_fit(found))
    elif gains.baseline.is_supported and gains.alone and not gains.alone.is_supported:
        sentences.append(
            "No short memory beat the long ones alone: that gain may come from averaging."
        )
    elif gains.baseline.is_supported and (cause := _other_cause(found)):
        sentences.append(f"That gain came from {cause}, not from forgetting.")
    return sentences


def _other_cause(found: Findings) -> str | None:
    """Of a gain over full history that forgetting does not explain."""
    gains = found.gains
    if not gains.is_memory and found.season is not None:
        return f"the season, which a lag of {found.season} would give the model"
    if gains.remembering.estimate >= gains.baseline.estimate / 2:
        return None
    if found.recipe.is_least_squares:
        return "the choice of penalty, or the running mean"
    return "the model's settings or the mix's caution"


def _memory(found: Findings) -> str:
    gains, chooser = found.gains, found.chooser[0]
    if not found.recipe.forgets:
        return "No scheme of this grid forgets, so nothing can be said of forgetting."
    if not gains.forgetting_helps:
        if found.may_gain:
            return "The data do not show that forgetting helps, nor rule it out."
        return "Forgetting does not help here: remember everything."
    if found.has_many_memories:
        chooser = f"in the median series {chooser}"
    if found.half_life >= found.steps and found.shares.last_value > 0.5:
        return (
            "Forgetting helps, but only in that the last value does; give it to the model as a lag."
        )
    if found.half_life >= found.steps:
        return f"Forgetting has helped at times, but at present {chooser} remembers everything."
    length = found.steps_in_words(found.half_life)
    if found.half_life_duration is not None:
        length += f" ({roughly(found.half_life_duration.total_seconds())})"
    worth = min(1 / np.tanh(np.log(2) / 2 / max(found.half_life, 1e-3)), found.steps)
    return (
        f"Forgetting helps: {chooser} has a half-life of about {length}, "
        f"and so remembers as much as a window of {worth:,.0f}."
    )


def _single_fit(found: Findings) -> str:
    """The mix's half-life may work only with a penalty or beside others, so name a whole scheme."""
    every = found.ordinary.schemes
    best, label = found.best_in_hindsight
    if not every[best] < (1 - NOTABLE) * every[found.recipe.remembering].min():
        return "No single scheme of the grid beat full history by 1%."
    return f"For a single fit, the best in hindsight was {label}."


def ranged(gain: Gain) -> str:
    if gain.low == -np.inf:
        return "cannot be bounded" if gain.high > 0 else "is a loss"
    return f"is {limits(gain.low, gain.high)}"


def limits(low: float, high: float) -> str:
    """A gain cannot pass the whole, so an interval that reaches that has no upper limit."""
    if low > 0.999:
        return "over 99.9%"
    return f"at least {percent(low)}" if high >= 1 else f"{percent(low)} to {percent(high)}"


def is_same(loss: float, other: float) -> bool:
    return abs(loss - other) <= 0.0005 * other


def percent(share: float) -> str:
    if 0.999 < share < 1:
        return "over 99.9%"
    digits = 0 if 0.1 <= abs(share) < 0.99 or share <= -0.1 else 1
    return f"{100 * share:,.{digits}f}%"


def compared(loss: float, other: float, name: str, what: str) -> str:
    if is_same(loss, other):
        return f"the same{what} as {name}"
    if other == 0:
        return f"more{what} than {name}"
    if loss > 3 * other:
        return f"{number(loss / other)} times as much{what} as {name}"
    amount = "over 99.9%" if loss < 0.001 * other else percent(abs(loss / other - 1))
    return f"{amount} {'less' if loss < other else 'more'}{what} than {name}"


def _table(found: Findings) -> list[list[str]]:
    best, spelt_out = (
        found.best_in_hindsight[0],
        {"mean": "running mean", "seasonal": "seasonal naive"},
    )

    def column(losses: Losses) -> dict[str, float]:
        named = {spelt_out.get(name, name): loss for name, loss in losses.baselines.items()}
        named = {f"forecast, {found.chooser[1]}": losses.forecast} | named
        named["best in hindsight"] = losses.schemes[best]
        return named | ({"your setting": losses.current} if found.current else {})

    columns = {heading(found.recipe.score): column(found.losses)}
    if found.has_wild_rows:
        columns["on ordinary rows"] = column(found.ordinary)
    names = next(iter(columns.values()))
    rows = ([name, *(number(losses[name]) for losses in columns.values())] for name in names)
    return [["", *columns], *rows]


def _panel(found: Findings) -> list[str]:
    if (table := found.by_series) is None:
        return []
    model = "one pooled model" if found.timeline.pooled else "a model each"
    memory = "one shared memory" if found.timeline.shared else "a memory each"
    text = (
        f"{len(table):,} {found.kinds}, with {model} and {memory}. Judged one by one, "
        f"forgetting helps in {np.count_nonzero(table.forgetting_helps):,}; see by_series."
    )
    short = np.count_nonzero(table.scored_rows == 0)
    return [text + f" With too few complete rows to be scored: {short:,}." * bool(short)]


def _coverage(found: Findings) -> list[str]:
    held = [
        f"{share:.1%} at level {level:g}" for level, share in found.coverage.items() if share >= 0
    ]
    return [f"The intervals held the target in {', '.join(held)}."] * bool(held)


def _cautions(found: Findings) -> list[str]:
    schemes, cautions = found.schemes, []
    if found.incomplete:
        rows = counted(found.incomplete, "row")
        cautions.append(f"Not learnt from or scored: {rows} with a missing value.")
    for rows, caution in (
        (found.set_aside, "Set aside for a value far outside the past, but still scored"),
        (found.recurred, "Far outside the past, but learnt from because such values recurred"),
        (found.clipped, "Predicted from a clipped feature"),
    ):
        if rows.total:
            cautions.append(f"{caution}: {rows}.")
    cautions += found.codes
    if unfitted := int(np.count_nonzero(schemes.no_fit)):
        cautions.append(
            f"{counted(unfitted, 'scheme')} had no fit at some rows, where full history's "
            "forecast was scored instead; see schemes.no_fit."
        )
    strays = schemes.shrunk[found.recipe.baseline :][:1].sum() / found.losses.rows
    if found.recipe.model.places_knots and strays > 0.1:
        cautions.append(
            f"Full history had too few rows near {strays:.0%} of those scored, so a short memory "
            "may gain without any drift; see schemes.shrunk."
        )
    troubles = fit_status.sentences(schemes, "At some rows, ", found.failure)
    for status in set(found.recipe.model.expected_statuses) & set(troubles):
        if schemes[status][found.recipe.baseline] < found.losses.rows / 2:
            del troubles[status]
    cautions += troubles.values()
    if schemes.weight_lost.any():
        cautions.append(
            f"max_rows cut off up to {100 * schemes.weight_lost.max():.3g}% of a scheme's weight; "
            "see schemes.weight_lost."
        )
    return cautions
