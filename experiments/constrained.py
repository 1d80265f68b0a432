"""Constrained fits against scikit-learn and SciPy, as docs/evidence/constrained.md reports them.

Run it as ``OPENBLAS_NUM_THREADS=1 python -m experiments.constrained``. Times are of the CPU.
"""

import time
from collections.abc import Callable

import numpy as np
from scipy.optimize import lsq_linear, minimize
from sklearn.linear_model import ElasticNet, Lasso, lasso_path

import jwerm
from experiments.markdown import print_header, print_row
from jwerm.common.arrays import Reals

ROWS, FEATURES = 5000, 20
HALF_LIVES, PENALTIES = np.geomspace(20, 2000, 16), np.geomspace(0.1, 30, 8)
GRID = jwerm.Exponential(HALF_LIVES)
STRETCHES, STRETCH = range(250, ROWS, 500), 4
"""The peers are timed on so many rows from each of these, and that is scaled up to all rows."""


def table() -> tuple[Reals, Reals]:
    """Correlated features, of which six matter, with slopes that wander."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, FEATURES)) + 0.5 * rng.normal(size=(ROWS, 1))
    slopes = rng.normal(size=6) + 0.01 * rng.normal(size=(ROWS, 6)).cumsum(axis=0)
    return X, (X[:, :6] * slopes).sum(axis=1) + rng.normal(size=ROWS)


def weighted(X: Reals, y: Reals, row: int, half_life: float) -> tuple[Reals, Reals, Reals]:
    """The rows before one, as far back as they carry a billionth of the newest's weight."""
    first = max(row - int(30 * half_life), 0)
    return X[first:row], y[first:row], 0.5 ** (np.arange(row - first)[::-1] / half_life)


def excess(name: str, model: jwerm.Linear, peer: Callable[..., Reals]) -> None:
    """Print by what share jwerm's objective lies above and below the peer's, at the most."""
    X, y = table()
    half_lives, shares = (10, 200), []
    walk = jwerm.walk_forward(X, y, jwerm.Exponential(half_lives), model, keep="coefficients")
    assert walk.coefficients is not None
    assert walk.schemes is not None
    for row in (30, 100, 1000, 4999):
        for scheme, found in zip(walk.schemes, walk.coefficients[row], strict=True):
            past, target, v = weighted(X, y, row, scheme.half_life)
            past, target, sd = (
                past - v @ past / v.sum(),
                target - v @ target / v.sum(),
                X[:row].std(0),
            )
            l1, ridge = scheme.l1 * y[:row].std(), scheme.ridge
            own, theirs = (
                v @ (target - past @ b) ** 2 + 2 * l1 * sd @ abs(b) + ridge * sd**2 @ b**2
                for b in (found[1:], peer(past, target, v, sd, l1, ridge))
            )
            shares.append(own / theirs - 1)
    print_row(name, [str(len(shares)), f"{max(shares):.0e}", f"{-min(shares):.0e}"])


def elastic_net(X: Reals, y: Reals, v: Reals, sd: Reals, l1: float, ridge: float) -> Reals:
    net = ElasticNet((l1 + ridge) / v.sum(), l1_ratio=l1 / (l1 + ridge), tol=1e-12, max_iter=10**6)
    return net.fit(X / sd, y, sample_weight=v).coef_ / sd


def bounded(X: Reals, y: Reals, v: Reals, *_: object) -> Reals:
    return lsq_linear(X * np.sqrt(v)[:, None], y * np.sqrt(v), (0, 0.5), "bvls").x


def portfolio(X: Reals, y: Reals, v: Reals, sd: Reals, l1: float, ridge: float) -> Reals:
    """SLSQP on the long and the short part of each slope, which makes the objective smooth."""
    both, price, signs = np.hstack([X, -X]), 2 * l1 * np.tile(sd, 2), np.repeat([1, -1], len(sd))

    def objective(parts: Reals) -> tuple[float, Reals]:
        errors = both @ parts - y
        return (v @ errors**2 + price @ parts) / v.sum(), (
            2 * (v * errors) @ both + price
        ) / v.sum()

    found = minimize(
        objective,
        (signs > 0) / len(sd),
        jac=True,
        method="SLSQP",
        bounds=[(0, 0.5 if sign > 0 else 0.1) for sign in signs],
        constraints={"type": "eq", "fun": lambda parts: signs @ parts - 1, "jac": lambda _: signs},
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    return np.subtract(*np.split(found.x, 2))


def own_seconds(X: Reals, y: Reals, engine: str) -> float:
    model = jwerm.Linear(l1=PENALTIES)
    jwerm.walk_forward(X[:1000], y[:1000], GRID, model, engine=engine, progress=False)
    start = time.process_time()
    walk = jwerm.walk_forward(X, y, GRID, model, engine=engine, progress=False)
    assert walk.converged.all()
    return time.process_time() - start


def peer_seconds(X: Reals, y: Reals, on_moments: bool) -> float:
    """Time only the warm calls of scikit-learn, at its default tolerance, and not their inputs."""
    seconds = 0.0
    for first in STRETCHES:
        for half_life in HALF_LIVES:
            fits, start_at = [Lasso(warm_start=True) for _ in PENALTIES], None
            for row in range(first, first + 1 + STRETCH):
                past, target, v = weighted(X / X[:row].std(axis=0), y, row, half_life)
                alphas, shares = PENALTIES * y[:row].std() / v.sum(), v / v.sum()
                if on_moments:  # A square root of the moments stands for the rows.
                    rows = np.column_stack([past, target])
                    rows = (rows - shares @ rows) * np.sqrt(shares * (FEATURES + 1))[:, None]
                    root = np.asfortranarray(np.linalg.qr(rows, "r"))
                    past, target = root[:, :-1], root[:, -1]
                    given = {"precompute": past.T @ past, "Xy": past.T @ target}
                    start = time.process_time()
                    _, path, _ = lasso_path(
                        past, target, alphas=alphas, coef_init=start_at, check_input=False, **given
                    )
                    start_at = path[:, 0].copy()
                else:
                    start = time.process_time()
                    for fit, alpha in zip(fits, alphas, strict=True):
                        fit.alpha = alpha
                        fit.fit(past, target, sample_weight=v)
                seconds += (row > first) * (time.process_time() - start)
    return seconds * ROWS / (len(STRETCHES) * STRETCH)


def main() -> None:
    print_header("Objectives", "Fit and peer", ["Fits", "Most above", "Most below"])
    excess("Lasso, `ElasticNet`", jwerm.Linear(l1=[0.1, 3, 30]), elastic_net)
    excess("Elastic net, `ElasticNet`", jwerm.Linear([1, 10], l1=[0.1, 3]), elastic_net)
    excess("Bounds, `lsq_linear`", jwerm.Linear(bounds=(0, 0.5)), bounded)
    excess("All three, SLSQP", jwerm.Linear(l1=[0, 3], bounds=(-0.1, 0.5), total=1), portfolio)

    X, y = table()
    native = own_seconds(X, y, "native")
    print_header("Speed", "Program", ["CPU seconds", "Times jwerm's"])
    for name, seconds in {
        "jwerm": native,
        "jwerm, xla engine": own_seconds(X, y, "xla"),
        "`Lasso(warm_start=True).fit`": peer_seconds(X, y, on_moments=False),
        "`lasso_path` on ready moments": peer_seconds(X, y, on_moments=True),
    }.items():
        print_row(name, [f"{seconds:.3g}", f"{seconds / native:.0f}"])


if __name__ == "__main__":
    main()
