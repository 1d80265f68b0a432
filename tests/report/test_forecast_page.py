"""A forecast's verdict, its page, its plot and its shifts in level."""

import base64
import hashlib
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import jwerm
from jwerm.api.forecast_result import Forecast
from jwerm.errors import InputError
from jwerm.horizons import changes
from jwerm.horizons.panel import Panel
from jwerm.horizons.plan import Plan
from jwerm.report import Context, render, write
from jwerm.report.forecast import listings, words

WEEKS = pd.date_range("2021-01-04", periods=120, freq="7D")
ODD = "</style><script>alert(1)</script>$a^$"


def sales(noise=(0.01, 0.2, 0.05, 0.1)):
    rng = np.random.default_rng(0)
    keys = ("north", "tea"), ("north", ODD), ("south", "tea"), ("south", ODD)
    return pd.concat(
        pd.DataFrame({"week": WEEKS, "region": region, "item": item}).assign(
            sales=2e6 * np.exp(rng.normal(0, own, len(WEEKS)))
        )
        for (region, item), own in zip(keys, noise, strict=True)
    ).reset_index(drop=True)


def forecast(table, horizon=4, **options):
    return jwerm.forecast(
        table, "sales", horizon, time="week", series=["region", "item"], **options
    )


@cache
def usual():
    return forecast(sales())


def said(result):
    return " ".join(repr(result).split())


def page(result, context=None):
    return BeautifulSoup(render(result, context), "html.parser")


def millions(value):
    return f"{value / 1e6:.3g} million"


def a_year_before(table):
    return table[table.week.isin(WEEKS[-52:-48])]


def test_the_verdict_gives_the_total_and_last_years():
    result = usual()
    total, then = result.values.sum(), a_year_before(sales()).sales.sum()
    text = said(result)
    assert f"(24 Apr 2023 to 15 May 2023) is {millions(total)} in total over all 4 series" in text
    assert f"{millions(total / 4)} per week" in text
    change = f"{abs(total / then - 1):.1%} {'more' if total > then else 'less'}"
    assert f"{change} than in the same 4 weeks last year, which had {millions(then)}" in text
    assert f"missed by {result.overall['wape']:.1%}".replace(".0%", "%") in text
    assert "better than repeating last year's week" in text


def test_last_year_leaves_out_the_series_that_are_new_or_have_ended():
    table = sales()
    is_new = (table.region == "north") & (table["item"] == "tea")
    has_ended = (table.region == "south") & (table["item"] == "tea")
    result = forecast(
        table[~(is_new & (table.week < WEEKS[-20]) | has_ended & (table.week > WEEKS[-9]))]
    )
    now = result.values[[ODD in label for label in result.series]].sum()
    then = a_year_before(table[table["item"] == ODD]).sales.sum()
    assert "over 3 of the 4 series" in said(result)
    assert f"{millions(now)} against {millions(then)}" in said(result)
    assert "1 of the series had no value then" in said(result)
    assert "ended: forecast from" in page(result).select_one("#series").text


def test_a_young_panel_is_compared_with_its_latest_weeks_and_is_not_vouched_for():
    table = sales().query("week >= @WEEKS[-20]")
    result = forecast(table)
    then = table[table.week >= WEEKS[-4]].sales.sum()
    assert f"in the latest 4 weeks, which had {millions(then)}" in said(result)
    assert result.overall["forecasts"] > 0
    result = forecast(table.query("week >= @WEEKS[-6]"))
    assert "too short to test" in said(result)
    assert page(result).select_one("#verdict")["class"] == ["warning"]


def test_a_loss_to_the_users_forecast_is_told_on_the_shared_rows():
    table = sales()
    table["plan"] = (1.01 * table.sales).where(table["item"] == ODD)
    result = forecast(table, current="plan")
    ours = result.overall["wape_beside_current"]
    assert ours > 1.2 * result.overall["wape"]
    assert f"missed by {ours:.0%}, which is worse than yours (1%)" in said(result)
    assert page(result).select_one("#verdict")["class"] == ["warning"]


def test_a_loss_to_seasonal_naive_and_ranges_that_fail_are_told():
    outlook = usual().outlook
    scores = outlook.scores._replace(
        naive=outlook.scores.error / 2, covered=outlook.scores.covered / 2
    )
    text = said(Forecast(replace(outlook, scores=scores)))
    assert "worse than repeating last year's week" in text
    assert "too seldom" in text


def test_an_update_claims_no_backtest():
    result = Forecast(replace(usual().outlook, scores=None))
    assert "an update, which has no backtest" in said(result)
    assert "miss" not in said(result)
    assert "the largest first" in page(result).text


@pytest.mark.parametrize(
    ("y", "horizon", "options", "words"),
    [
        (np.zeros(40), 3, {}, "missed by 0 on average, which is about the same as"),
        (np.random.default_rng(0).normal(size=60), 3, {"level": []}, "missed by 0."),
        (np.arange(1.0, 3), 6, {"level": []}, "no period as long as that"),
        (np.ones(40), 2, {"time": np.arange(40).astype("m8[h]")}, "for the next 2 hours"),
        (np.tile([10.0, 20], 20), 1, {"season": 2}, "for the next step (row 40) is 10."),
    ],
)
def test_odd_targets_get_a_verdict_and_a_page(y, horizon, options, words):
    result = jwerm.forecast(None, y, horizon, **options)
    assert words in said(result)
    assert ("%" in said(result)) == ("level" not in options)
    assert "nan" not in (said(result) + page(result).main.text).split()


@pytest.mark.parametrize(
    ("freq", "periods", "lag", "rule"),
    [
        ("MS", 40, 12, "last year's month"),
        ("QS", 20, 4, "last year's quarter"),
        ("D", 400, 364, "the same day of last week"),
        ("B", 300, 260, "the same day of last week"),
        ("h", 100, 2, "the same hour of the last day"),
    ],
)
def test_each_calendar_finds_its_last_year(freq, periods, lag, rule):
    y, time = 10.0 + np.arange(periods), pd.date_range("2019-01-01", periods=periods, freq=freq)
    text = said(jwerm.forecast(None, y, 2, time=time))
    assert f"which had {y[periods - lag] + y[periods - lag + 1]:.0f}." in text
    assert f"repeating {rule}" in text


def test_the_page_leads_with_the_forecast_and_lists_the_hardest_first():
    result = usual()
    soup = page(result)
    assert millions(result.values.sum()) in soup.h1.text
    order = "verdict total trust steps totals-1 totals-2 series changes memory accuracy settings"
    assert [section["id"] for section in soup("section")] == order.split()
    entries = soup.select("#series .entry")
    names = [f'north / "{ODD}"', f'south / "{ODD}"', "south / tea", "north / tea"]
    assert [entry.bdi.text for entry in entries] == names
    for name, entry in zip(names, entries, strict=True):
        values = result.values[list(result.series).index(name)]
        assert [row.td.text for row in entry("tr")[1:]] == list(map(millions, values))
        assert entry.select("svg .ahead")


def test_the_users_text_stays_text_and_only_the_search_may_run(tmp_path):
    context = Context(ODD, ODD, [(ODD, ODD)], [(ODD, ODD)], [ODD], ODD, [(ODD, ODD)])
    write(usual(), tmp_path / "page.html", context)
    soup = BeautifulSoup((tmp_path / "page.html").read_text(encoding="utf-8"), "html.parser")
    (script,) = soup("script")
    digest = base64.b64encode(hashlib.sha256(script.string.encode()).digest()).decode()
    assert f"script-src 'sha256-{digest}';" in soup.select_one("meta[http-equiv]")["content"]
    assert not soup.select("[src]")
    assert "<script>" not in Forecast(replace(usual().outlook, read_notes=(ODD,)))._repr_html_()


def test_a_cap_is_stated_and_keeps_the_hardest(monkeypatch):
    monkeypatch.setattr(listings, "MOST_SERIES", 3)
    monkeypatch.setattr(listings, "MOST_SKETCHES", 2)
    section = page(usual()).select_one("#series")
    assert (len(section.select(".entry")), len(section("svg"))) == (3, 2)
    assert "3 of the 4 are listed" in section.text
    assert section.bdi.find_next("bdi").text == f'north / "{ODD}"'


def test_the_plot_draws_the_total_or_one_series():
    result = usual()
    for series, values in (None, result.values.sum(axis=0)), ("south / tea", result.values[3]):
        (axes,) = result.plot(series).axes
        assert any(np.allclose(line.get_ydata()[-4:], values) for line in axes.lines[::2])
    with pytest.raises(InputError, match=r"no series 'south / tee'.*Did you mean 'south / tea'"):
        result.plot("south / tee")


def test_numbers_read_as_they_are_said():
    assert words.said(6.123e8) == "612 million"
    assert words.between(5.9e8, 6.4e8) == "590 to 640 million"
    assert words.between(100_010, 100_040) == "100,010 to 100,040"


def test_a_step_is_dated_in_its_series_and_in_the_total():
    table = sales(noise=[0.02] * 4)
    table.loc[(table.index < 120) & (table.week >= WEEKS[80]), "sales"] *= 1.5
    result = forecast(table)
    found = result.changes
    assert found.series.tolist() == ["north / tea", "total"]
    assert (found.time == WEEKS[80]).all()
    np.testing.assert_allclose([found.before, found.after], [[2e6, 8e6], [3e6, 9e6]], rtol=0.04)
    assert "2022-07-18" in repr(found)
    assert "shifted at 18 Jul 2022" in page(result).select_one("#changes").text


def test_a_known_feature_and_a_new_series_are_no_shift():
    table = sales(noise=[0.02] * 4)
    table["offer"] = 1.0 * (table.index % 120 // 15 % 2)
    table["sales"] *= 1 + table.offer
    table = table.drop(range(70))
    table.loc[table.week > WEEKS[-5], "sales"] = np.nan
    assert len(forecast(table, season="none").changes) == 0


@pytest.mark.parametrize(("periods", "seasons"), [(60, ()), (156, (52,)), (500, (7,))])
def test_few_series_shift_by_chance_and_a_clear_step_is_found(periods, seasons):
    rng, steps = np.random.default_rng(0), np.arange(periods)
    noise = rng.normal(size=(300, periods))
    season = 1 + 0.2 * np.sin(2 * np.pi * steps / seasons[0]) if seasons else 1

    def found(values):
        return changes.shifts(Plan(Panel(values * season), 4, seasons))

    for values in (
        noise,
        noise + steps / 2,
        noise.cumsum(axis=1),
        100 * np.exp(steps / 50 + noise / 30),
    ):
        assert len(set(found(100 + values).row)) <= 0.05 * 300
    starts = rng.integers(periods // 4, 3 * periods // 4, 300)
    own = found(100 + noise + 12 * (steps >= starts[:, None]))
    is_dated = abs(own.period - starts[own.row]) <= 1
    assert is_dated.sum() >= 0.9 * 300
    assert (~is_dated).sum() <= 0.05 * 300
