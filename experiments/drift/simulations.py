"""The default on simulated series, whose truth is known."""

import numpy as np

import jwerm
from experiments.markdown import print_header, print_row
from jwerm.common.arrays import Reals

ROWS, FEATURES, SEEDS, DELAYS = 2000, 4, 200, (1, 22)


def costs() -> None:
    """What the default loses where nothing drifts, and after one absurd cell."""
    print_header("Constant coefficients", f"{ROWS:,} independent rows", ["Result"])
    for delay in DELAYS:
        results = (jwerm.backtest(*_series(seed), delay=delay) for seed in range(SEEDS))
        cost = np.mean([result.forecast_loss / result.baseline_loss for result in results]) - 1
        print_row(
            f"Cost over full history at delay {delay}, mean of {SEEDS} seeds", [f"{cost:.2%}"]
        )
    harm = []
    for seed, row in enumerate([0, 1, 2, 10, 30, 31, 100, 500] * (1 + FEATURES)):
        X, y = _series(seed)
        later, cells = slice(row + 1000, row + 1500), (y, *X.T)[seed // 8]
        clean = np.mean((jwerm.backtest(X, y).forecast - y)[later] ** 2)
        cells[row] = 1e6 * cells.std()
        harm.append(np.mean((jwerm.backtest(X, y).forecast - y)[later] ** 2) / clean - 1)
    name = "Rise in error 1,000 to 1,500 rows after one cell of 1e6 deviations"
    print_row(f"{name}, worst of {len(harm)}", [f"{max(harm):.2%}"])


def verdicts() -> None:
    """How often the verdict credits forgetting, without drift and with it."""
    title = f"Verdicts that credit forgetting, of {SEEDS} series"
    print_header(title, "Coefficients", (f"Delay {delay}" for delay in DELAYS))
    for name, broken in {"Constant": False, "One slope moves by 1 halfway": True}.items():
        series = [_series(seed, broken) for seed in range(SEEDS)]
        shares = (
            np.mean([jwerm.backtest(X, y, delay=delay).forgetting_helps for X, y in series])
            for delay in DELAYS
        )
        print_row(name, (f"{share:.1%}" for share in shares))


def _series(seed: int, broken: bool = False) -> tuple[Reals, Reals]:
    """Independent rows with standard normal features, slopes and noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, FEATURES))
    y = X @ rng.normal(size=FEATURES) + rng.normal(size=ROWS)
    if broken:
        y[ROWS // 2 :] += X[ROWS // 2 :, 0]
    return X, y
