"""The report's page, the notebook's view and the verdict that they share."""

import re
import shutil
from dataclasses import replace
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import jwerm
from jwerm.evaluation.findings import findings_of
from jwerm.evaluation.giveaways import Giveaway
from jwerm.report import Context, names, summary, tables
from jwerm.report.charts.view import ResultView
from jwerm.report.figures import CHARTS
from jwerm.report.plots.chart import as_svg
from jwerm.report.verdict import verdict

ODD = [
    "<script>alert(1)</script>",
    "$a^$ \"b\" 'c'",
    "=1+1",
    "_東京 مرحبا",
    "w" * 300,
    "a\x1b[2J\u202e",
]
CONTEXT = Context(
    source="<b>sales</b>.csv",
    intro="Weekly sales & <i>more</i>.",
    columns=[(name, "feature") for name in ODD],
    left_out=[("</dd><img src=x>", "holds dates"), ("id", "counts rows"), ("n", "counts rows")],
    notes=["{{ 7 * 7 }} rows had gaps."],
    command=f"jwerm backtest {'x' * 200}.csv --target '<y>'",
    settings=[("SHA-256", "0f" * 32)],
)


def drifting(rows=300, features=1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features))
    return x, np.linspace(-3, 3, rows) * x[:, 0] + rng.normal(size=rows)


def backtest(*data, **options):
    return jwerm.backtest(*data or drifting(), progress=False, **options)


def plain():
    x, y = drifting()
    y[[100, -2, -1]] = np.nan
    time = np.datetime64("2020-01-01") + np.arange(len(y)).astype("m8[D]")
    return backtest(x, y, time=time, level=[80, 95], current=jwerm.Window(50))


def panel():
    """Sixty series and eight features, with odd names. The last feature is the target."""
    x, y = drifting(60 * 50, 7)
    table = pd.DataFrame(np.column_stack([x, y]), columns=[*ODD, "z", "<u>copy</u>"])
    y[-60:] = np.nan
    series = np.tile([f"{ODD[k % 6]}{k}" for k in range(60)], 50)
    target = pd.Series(y, name="</title><y>")
    return backtest(table, target, time=np.arange(50).repeat(60), series=series, level=[80, 95])


def estimator():
    return backtest(weights=jwerm.Window([30, 100]), model=Ridge(), refit_every=25)


@cache
def made(make):
    result = make()
    html = jwerm.report.render(result, CONTEXT if make is panel else None)
    return result, html, BeautifulSoup(html, "html.parser")


def words(element):
    return " ".join(element.get_text().split())


def cells(element):
    return [[words(cell) for cell in row.find_all(["th", "td"])] for row in element.select("tr")]


def test_the_verdict_comes_first_in_the_terminals_words():
    result, _, page = made(plain)
    sections = [section["id"] for section in page.select("section")]
    assert sections[:5] == ["verdict", "awaited", "forecasts", "errors", "gain"]
    assert sections[5:10] == ["changes", "coefficients", "advice", "memory", "path"]
    opening, table, *_, advice, _ = str(result).split("\n\n")
    assert " ".join(map(words, page.select("#verdict h2, #verdict p"))) == " ".join(opening.split())
    assert words(page.select_one("#advice p")) == " ".join(advice.split())
    for view in page.select_one("#errors"), BeautifulSoup(result._repr_html_(), "html.parser"):
        assert " ".join(map(" ".join, cells(view))).split() == table.split()
    saved = 1 - result.forecast_loss / min(result.baselines.values())
    assert f"{saved:.0%} less" in words(page.select_one(".figures"))


def weekly_shops():
    """Three shops that sell millions, with an outlier, and with eight weeks to forecast."""
    x, y = drifting(3 * 100)
    y = 5e6 + 2e5 * y
    y[200], y[-24:] = 4e9, np.nan
    time = pd.date_range("2020-01-03", periods=100, freq="7D").repeat(3)
    table = pd.DataFrame({"week": time, "shop": np.tile(list("abc"), 100), "x": x[:, 0], "y": y})
    return backtest(table, "y", time="week", series="shop", delay=8, level=90)


@pytest.mark.parametrize("make", [plain, weekly_shops])
def test_the_words_are_plain_and_the_label_is_among_the_settings(make):
    result, _, page = made(make)
    shown = [words(part) for part in page.select("section:not(#settings, #terms)")]
    jargon = r"(?i)unproven|anchor|ridge|ordinary|bounded|baseline|set aside|\de[+-]\d"
    assert re.findall(jargon, " ".join([str(result), *shown])) == []
    best = result.schemes.label[result.schemes.ordinary_loss.argmin()]
    assert best in words(page.select_one("#settings"))


def test_errors_are_in_the_targets_units():
    result, _, page = made(weekly_shops)
    target = result.trail.target[result.scored]
    misses = np.abs(result.forecast[result.scored] - target)
    rmse = np.sqrt(np.mean(misses**2))
    assert cells(page.select_one("#errors"))[1][:2] == ["forecast", f"{rmse / 1e6:.4g} million"]
    share = misses.sum() / target.sum()
    assert words(page.select_one(".figures .value")) == f"{share:.0%}"
    assert "each forecast 8 weeks ahead" in str(result)


def test_every_awaited_forecast_is_listed_by_series(monkeypatch):
    result, _, page = made(weekly_shops)
    heading, *rows = cells(page.select_one("#awaited"))
    assert heading[:3] == ["shop", "Time", "Forecast"]
    assert [row[0] for row in rows] == sorted("abc" * 8)
    listed = [float(row[2].replace(",", "")) for row in rows]
    np.testing.assert_allclose(listed, result.forecast[-24:].reshape(8, 3).T.ravel(), atol=0.5)
    monkeypatch.setattr(tables, "MOST_AWAITED", 6)
    cut = tables.awaited(ResultView(result))
    assert (len(cut.rows), cut.note[:24]) == (1 + 6, "These are the earliest 6")
    assert cut.finding.startswith("There are 24 forecasts of 3 series")


@pytest.mark.parametrize(
    ("weights", "model", "expected"),
    [
        (jwerm.Window(40), jwerm.Linear(ridge=2), "kept the last 40 rows, and damped each"),
        (jwerm.Exponential("36h"), jwerm.Linear(anchor=2), "of 1.5 days, and held each feature's"),
    ],
)
def test_a_scheme_is_put_in_words(weights, model, expected):
    time = pd.date_range("2020", periods=300, freq="h")
    result = backtest(weights=weights, model=model, time=time)
    assert expected in names.scheme(findings_of(result), 0)


def test_only_the_rows_after_the_last_target_are_listed():
    result, _, page = made(plain)
    heading, *rows = cells(page.select_one("#awaited"))
    assert heading == ["Time", "Forecast", "80% interval", "95% interval"]
    assert [row[0] for row in rows] == ["2020-10-25", "2020-10-26"]
    found = [[float(row[1]), *map(float, row[3].split(" to "))] for row in rows]
    expected = np.column_stack([result.forecast, *result.interval(95)])[-2:]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_settings_are_given_without_a_context():
    settings = words(made(estimator)[2].select_one("#settings"))
    for part in (
        "Window(size=[30.0, 100.0])",
        "Estimator(Ridge()",
        "25 rows",
        f"jwerm {jwerm.__version__}",
    ):
        assert part in settings


def test_the_retraining_table():
    result, _, page = made(estimator)
    heading, *rows = cells(page.select_one("#retraining"))
    assert heading[1:] == list(result.retraining.cadences)
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), result.retraining.loss, 1e-3)
    result = backtest(weights=jwerm.Window(30), model=DummyRegressor(), refit_every=25)
    with pytest.raises(jwerm.InputError, match="no coefficients to plot"):
        result.plot("coefficients")


def test_long_lists_are_cut_and_say_so():
    result, _, page = made(panel)
    rows = cells(page.select_one("#series"))[1:]
    assert len(rows) == 50 + 1
    assert "Of all 60, only the 25 largest and smallest" in words(page.select_one("#series"))
    assert len(cells(page.select_one("#awaited"))) == 1 + 60
    assert "Not shown: 2 features" in words(page.select_one("#coefficients"))
    assert "see by_series" in str(result).replace("\n", " ")
    assert "by_series" not in words(page)


def test_series_are_listed_by_gain():
    x, y = drifting()
    targets = pd.DataFrame({"still": x[:, 0] + y[::-1], "moving": y})
    targets.iloc[-1, 1] = np.nan
    result = backtest(x, targets)
    _, first, second = tables.by_series(ResultView(result)).rows
    assert (first[0], first[3], first[5]) == ("moving", f"{result.by_series.gain[1]:.0%}", "yes")
    assert (second[0], second[5]) == ("still", tables.NOTHING)
    (_, (name, row, forecast)) = tables.awaited(ResultView(result)).rows
    assert (row, name) == ("299", "moving")
    assert float(forecast) == pytest.approx(result.forecast[-1, 1], abs=1e-3)


def test_names_stay_text():
    result, html, page = made(panel)
    notebook = BeautifulSoup(result._repr_html_(), "html.parser")
    for view in page, notebook:
        assert not view.select("script, img, u, y")
        assert "'<u>copy</u>' is a copy of the target" in words(
            view.select("#warning p, div > p")[0]
        )
    for text in *ODD[:5], "a\\x1b[2J\\u202e", CONTEXT.command, "{{ 7 * 7 }}", CONTEXT.intro:
        assert text in words(page)
    assert page.title.string == "Backtest of </title><y> in <b>sales</b>.csv"
    assert "id n each of which counts rows" in words(page)
    assert page.select_one("section")["id"] == "warning"
    assert not re.search("[\x1b\u202e]", html)


def test_giveaways_open_the_verdict_and_cannot_steer_the_terminal():
    found = findings_of(made(plain)[0])
    giveaway = Giveaway(("a",), "is a copy of \x1b[2J")
    first, rest = verdict(replace(found, giveaways=(giveaway,))).split("\n\n", 1)
    assert first.startswith("The feature 'a' is a copy of \\x1b[2J.")
    assert rest == verdict(found)


@pytest.mark.parametrize("make", [plain, panel, estimator])
def test_a_page_stands_alone(make):
    _, html, page = made(make)
    assert "default-src 'none'" in page.find("meta", {"http-equiv": True})["content"]
    assert not re.search(r"https?:|@import|\bnan\b|\binf\b", html)
    ids = [element["id"] for element in page.select("[id]")]
    assert len(ids) == len(set(ids))
    targets = re.findall(r'(?:href="|url\()([^")]*)', html)
    assert set(targets) <= {"data:,", *(f"#{name}" for name in ids)}
    assert all(svg.find_parent(role="img")["aria-label"] for svg in page.select("svg"))


def test_the_same_run_gives_the_same_bytes_whatever_the_style(tmp_path):
    with matplotlib.rc_context({"lines.linewidth": 9, "axes.grid": True, "timezone": "Asia/Tokyo"}):
        jwerm.report.write(plain(), tmp_path / "report.html")
        assert matplotlib.rcParams["lines.linewidth"] == 9
    assert (tmp_path / "report.html").read_bytes() == made(plain)[1].encode()


def test_a_refused_report_leaves_the_earlier_one(tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    with pytest.raises(jwerm.InputError, match=r"give what jwerm\.backtest returns"):
        jwerm.report.write("result", path)
    with pytest.raises(jwerm.InputError, match=r"give a jwerm\.report\.Context"):
        jwerm.report.write(made(plain)[0], path, {"source": "a"})
    assert path.read_text() == "earlier"


X, Y = drifting()
KINDS = {
    "no features": ((None, Y.cumsum()), {}, "path", "repeats the last value"),
    "40 rows": ((X[:40], Y[:40]), {}, "forecasts", "all 40 rows"),
    "constant": ((X, 0 * Y + 5), {"level": 80}, "memory", "fits the target exactly"),
    "exact": ((X, 2 * X[:, 0]), {}, "gain", "level throughout"),
    "absurd": ((X, np.where(np.arange(300) == 200, 1e12, Y)), {}, "forecasts", "Off the scale"),
    "one scheme": ((), {"weights": jwerm.Window(50)}, "memory", "Window, in rows"),
    "families": ((), {"weights": jwerm.Brown(0.1) + jwerm.Window(30)}, "memory", "Brown"),
    "leader": ((), {"select": "leader"}, "path", "At the end"),
    "logistic": ((X, 1.0 * (Y > 0)), {"loss": "logistic"}, "forecasts", "probability"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run(kind):
    """Drawing is most of a page's cost, so each draws the one chart that it strains."""
    data, options, name, expected = KINDS[kind]
    view = ResultView(backtest(*data, **options))
    charts = {name: make(view) for name, make in CHARTS.items()}
    said = repr([summary.key_figures(view), [(c.finding, c.reading) for c in charts.values() if c]])
    assert not re.search(r"\b(nan|inf)\b", said)
    chart = charts[name]
    texts = [chart.finding, chart.reading, *(mark.label for mark in chart.legend)]
    assert expected in " ".join(texts + [p.title + p.below for p in chart.panels])
    assert not re.search(r"\b(nan|inf)\b", as_svg(chart.panels[0], 328, 200, kind))


def test_the_size_does_not_grow_with_the_rows():
    result = backtest(*drifting(20_000), weights=jwerm.Window(100), level=[80, 95])
    assert len(jwerm.report.render(result)) < 600_000


def test_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    (path := tmp_path / "report.html").write_text(made(panel)[1], encoding="utf-8")
    requests, errors = [], []
    sizes = """[...document.querySelectorAll("svg text")]
        .filter(text => text.textContent && text.getClientRects().length)
        .map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"""
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda found: errors.append(found))
        page.goto(path.as_uri())
        for width in 1280, 720, 360:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert 10 <= min(page.evaluate(sizes)) <= max(page.evaluate(sizes)) <= 15
            assert page.locator("svg:visible").count() == page.get_by_role("img").count()
    assert (requests, errors) == ([path.as_uri()], [])
