"""A random ReLU layer's fit, by least squares on explicit columns."""

import numpy as np


def curved(rows, seed=0, features=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + X[:, -1] * np.arange(rows) / rows
    return X, y + 0.1 * rng.normal(size=rows)


def units_of(seed, features, size):
    """The documented draws, a unit at a time."""
    normal = np.random.RandomState([seed, 0]).standard_normal((features, 1000))
    keys = np.random.RandomState([seed, 1]).random_sample((features, 1000))
    W = np.zeros((features, size))
    for unit in range(size if features else 0):
        taken = keys[:, unit] <= 3 / features
        taken[keys[:, unit].argmin()] = True
        W[taken, unit] = normal[taken, unit] / np.linalg.norm(normal[taken, unit])
    return W, np.random.RandomState([seed, 2]).uniform(-1.5, 1.5, size)


def predicted(X, y, by_age, asked, size="auto", ridge=2.0, own=None, seed=0):
    """Fit the rows under weights by age that are 1 at the newest usable row, and predict others."""
    own = np.ones(len(y)) if own is None else own
    usable = np.isfinite(X).all(axis=1) & np.isfinite(y) & (own > 0)
    X, y, w = X[usable], y[usable], (by_age * own)[usable] / own[usable].mean()
    size = min(256, int(w.sum() ** 2 / (w**2).sum() / 4 + 1e-9)) if size == "auto" else size
    mean, early, ever = X[:4096].mean(axis=0), np.ptp(X[:4096], axis=0) > 0, np.ptp(X, axis=0) > 0
    scale = np.where(early, X[:4096].std(axis=0), X.std(axis=0))
    scale *= np.sign(np.take_along_axis(X, (X[0] != X).argmax(axis=0)[None], 0)[0] - X[0])
    W, b = units_of(seed, early.sum(), size)
    W = W[np.argsort((X[0] != X).argmax(axis=0)[early], kind="stable").argsort()]

    def columns(X):
        z = (X - mean) / np.where(ever, scale, 1)
        units = np.maximum(z[:, early].clip(-5, 5) @ W + b, 0)
        return np.column_stack([np.ones(len(X)), 3 * z[:, ever], units])

    H = columns(X)
    penalty = np.sqrt(ridge) * np.eye(H.shape[1])[1:]
    if (w < 0).any():
        return columns(asked) @ np.linalg.solve((H.T * w) @ H + penalty.T @ penalty, H.T @ (w * y))
    stacked = np.vstack(
        [np.column_stack([H, y]) * np.sqrt(w)[:, None], np.c_[penalty, 0 * penalty[:, 0]]]
    )
    R = np.linalg.qr(stacked, mode="r")[: H.shape[1]]
    return columns(asked) @ np.linalg.solve(R[:, :-1], R[:, -1])
