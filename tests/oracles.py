"""Slow, direct answers that share no code with jwerm."""

import numpy as np

import jwerm

PROFILE = np.array([2.0, 0, 3, 1, 1, 2, 0.5, 1, 1, 1, 2, 1])
SIGNED_PROFILE = np.r_[np.ones(25), -0.2 * np.ones(6)]


def every_family():
    """A grid, and each scheme's weight as a function of age, from the definitions."""
    grid = (
        jwerm.Window([70, 9, 33])
        + jwerm.Exponential(half_life=[6, 40])
        + jwerm.Exponential(theta=0.03)
        + jwerm.Brown([0.01, 0.08])
        + jwerm.Expanding()
        + jwerm.PowerLaw(0.8)
        + jwerm.Profile(PROFILE)
        + jwerm.Profile(SIGNED_PROFILE)
        + jwerm.Profile(lambda age: np.cos(age / 40) / (1 + age / 5))
    )
    by_age = [
        *(lambda k, s=s: 1.0 * (k < s) for s in (70, 9, 33)),
        *(lambda k, h=h: 0.5 ** (k / h) for h in (6, 40)),
        lambda k: np.exp(-0.03 * k),
        *(lambda k, t=t: t * (2 - t * (k + 1)) * (1 - t) ** k for t in (0.01, 0.08)),
        lambda k: np.ones(len(k)),
        lambda k: 1 / (1 + k) ** 0.8,
        *(lambda k, p=p: np.r_[p, np.zeros(k.max() + 1)][k] for p in (PROFILE, SIGNED_PROFILE)),
        lambda k: np.cos(k / 40) / (1 + k / 5),
    ]
    return grid, by_age


def row_weights(by_age, rows):
    """Oldest row first, with weight 1 at age 0."""
    weights = by_age(np.arange(rows))
    return (weights / weights[0])[::-1]


def drifting(seed, rows=160, features=3, gaps=True):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) @ (np.eye(features) + 0.3) + rng.normal(size=features)
    slopes = 1 + 0.1 * rng.normal(size=X.shape).cumsum(axis=0)
    y = 2 + (X * slopes).sum(axis=1) + rng.normal(size=rows)
    if gaps:
        X[rng.random(rows) < 0.03, 0] = np.nan
        y[rng.random(rows) < 0.03] = np.nan
    return X, y


def objective(X, y, v, ridge=0, anchor=0, intercept=True, own=None):
    """H and g such that the documented objective is b'Hb - 2g'b plus a constant."""
    own = np.ones(len(y)) if own is None else own
    usable = np.isfinite(X).all(axis=1) & np.isfinite(y) & (own > 0)
    X, y, own = X[usable], y[usable], own[usable] / own[usable].mean()
    v = v[usable] * own
    Z = np.column_stack([np.ones(len(X)), X])
    S = np.atleast_2d(np.cov(X.T, bias=True, aweights=own))
    long_run = np.linalg.lstsq(Z * np.sqrt(own)[:, None], y * np.sqrt(own))[0][1:]
    H, g = Z.T @ (v[:, None] * Z), Z.T @ (v * y)
    H[1:, 1:] += ridge * np.diag(np.diag(S)) + anchor * S
    g[1:] += anchor * S @ long_run
    return (H, g) if intercept else (H[1:, 1:], g[1:])


def dense_fit(X, y, v, query, intercept=True, **penalties):
    """Coefficients, prediction and leverage; NaN if there is no minimum, None if ill-posed."""
    H, g = objective(X, y, v, intercept=intercept, **penalties)
    values = np.linalg.eigvalsh(H)
    if np.abs(values).min() < 1e-6 * np.abs(values).max():
        return None
    if values[0] < 0:
        return np.full(1 + len(query), np.nan), np.nan, np.nan
    b, z = np.linalg.solve(H, g), np.r_[[1.0] * intercept, query]
    return np.r_[[0.0] * (not intercept), b], z @ b, z @ np.linalg.solve(H, z)


class _Poly:
    def __init__(self, experts, half_life, linearised):
        self.R, self.S, self.b = np.zeros(experts), np.zeros(experts), 0.0
        self.fading, self.linearised = 0.5 ** (1 / half_life), linearised

    def weights(self, trust):
        if self.b == 0:
            return trust / trust.sum()
        w = trust * np.maximum(self.R, 0) / (self.b + self.S)
        w += max(0.1 / np.sqrt(self.b) - w.sum(), 0) * trust / trust.sum()
        return w / w.sum()

    def learn(self, p, f, y, w, trust, floor):
        """From the rows of one time."""
        p, y = p[:, None], y[:, None]
        r = 2 * (p - y) * (p - f) if self.linearised else (p - y) ** 2 - (f - y) ** 2
        r = trust * (w @ np.nan_to_num(r))
        self.R, self.S = self.fading * self.R + r, self.fading * self.S + r**2
        self.b = max(self.fading * self.b, (r**2).max(), floor**2)


def mixed(experts, y, delay, steps=None, weights=None):
    """The mix of docs/algorithms/mixing.md and its shares, from (rows, K) experts."""
    rows, count = experts.shape
    steps = np.arange(rows) if steps is None else steps
    weights = np.ones(rows) if weights is None else weights
    inner = [_Poly(count, h, True) for h in (np.inf, 1000, 100)] + [_Poly(count, np.inf, False)]
    outer, recent = _Poly(4, np.inf, True), [np.zeros(count), np.zeros(4)]
    issued, out, errors, shares = np.full((rows, 4), np.nan), np.full(rows, np.nan), [], None

    def trust(level):
        if len(errors) < 8:
            return np.eye(len(recent[level]))[-1]
        return 1 / (1 + (recent[level] / (10 * recent[level].min())) ** 2)

    for step in range(steps.max() + 1):
        missed = np.abs(out - y) > (-1 if errors else 1e-12 * np.abs(y))
        if (u := np.flatnonzero((steps == step - delay) & missed & (weights > 0))).size:
            cap = 1000 * np.mean(errors) if sum(errors) > 0 else np.inf
            trusts, w = (trust(0), trust(1)), weights[u]
            square = w @ (out[u] - y[u]) ** 2
            errors.append(min(square, cap))
            floor = 1e-4 * np.mean(errors)
            least = max(floor, 1e-4 * square)
            if len(errors) > 8:
                for p, mixer in zip(issued[u].T, inner, strict=True):
                    mixer.learn(p, experts[u], y[u], w, trusts[0], least)
                outer.learn(out[u], issued[u], y[u], w, trusts[1], least)
            for level, f in enumerate((experts[u], issued[u])):
                error = np.where(np.isnan(f), out[u, None], f) - y[u, None]
                recent[level] = 0.5 ** (1 / 20) * recent[level] + w @ error**2 + floor
        for t in np.flatnonzero((steps == step) & np.isfinite(experts[:, -1])):
            W = np.array([mixer.weights(trust(0) * ~np.isnan(experts[t])) for mixer in inner])
            issued[t] = W @ np.nan_to_num(experts[t])
            top = outer.weights(trust(1))
            out[t], shares = top @ issued[t], top @ W
    return out, shares


def uneven_hours(seed, rows=160, ties=True):
    """Rising whole hours with gaps of all sizes; some are shared."""
    gaps = np.random.default_rng(seed).choice([0, 0, 1, 1, 2, 7, 30][2 * (not ties) :], rows)
    return gaps.cumsum()


def dated(hours):
    return np.datetime64("2024-03-01") + hours.astype("m8[h]")


def panel(lengths=(150, 90, 12, 120, 150), seed=0):
    """A long table in order of time, whose series have holes and their own first and last times."""
    rng, parts = np.random.default_rng(seed), []
    for s, rows in enumerate(lengths):
        hours = 9 * s + np.sort(rng.choice(rows + rows // 8, rows, replace=False))
        parts.append((*drifting(seed + s, rows), hours, np.full(rows, f"s{s}")))
    X, y, hours, series = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(hours, kind="stable")
    return X[order], y[order], dated(hours[order]), series[order]


def skip_the_beginning(monkeypatch):
    """Leaves the mix alone from its first row, without what a young model starts from."""
    monkeypatch.setattr("jwerm.online.safeguards.beginning.STAGES", np.array([2**60]))
    monkeypatch.setattr("jwerm.online.aggregators.fallback.TIMES", 0)


def naive(y, delay=1, steps=None, weights=None, series=None):
    """Each row's last value and running mean, from its own series."""
    steps = np.arange(len(y)) if steps is None else steps
    weights = np.ones(len(y)) if weights is None else weights
    series = np.zeros(len(y)) if series is None else series
    found = np.full((2, len(y)), np.nan)
    for t in range(len(y)):
        known = (steps <= steps[t] - delay) & (series == series[t]) & ~np.isnan(y)
        if (known := known & (weights > 0)).any():
            newest = known & (steps == steps[known].max())
            found[:, t] = y[newest].mean(), np.average(y[known], weights=weights[known])
    return found


def experts_of(predictions, last, mean, leverage=None, start=-1):
    """The mix's experts where there is no season, and the order that puts full history last."""
    full = predictions[:, [start]]
    if leverage is not None:
        predictions = full + (predictions - full) * np.minimum(1, 2 / leverage)
    known = np.where(np.isnan(predictions).all(axis=1, keepdims=True), 0, predictions)
    low, high = np.nanquantile(known, [0.25, 0.75], axis=1, keepdims=True)
    fenced = np.clip(predictions, low - 1.5 * (high - low), high + 1.5 * (high - low))
    start %= predictions.shape[1]
    order = [*np.delete(np.arange(predictions.shape[1] + 3), start), start]
    return np.column_stack([fenced, last, mean, last])[:, order], order


def said(result):
    """A verdict on one line."""
    return " ".join(str(result).split())
