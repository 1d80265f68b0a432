"""The default under the multinomial loss, beside river's adaptive random forest.

python experiments/classes.py DATA_FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river.forest import ARFClassifier

from jwerm import ClassBacktest, backtest

TABLES = "classes/outdoor", "classes/noaa_weather", "drift/elec2_binary"


def forest(X: pd.DataFrame, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Predict each row and then learn it, with river's default settings."""
    classes, model, rows = np.unique(y).tolist(), ARFClassifier(seed=0), X.to_dict("records")
    chances, start = np.zeros((len(y), len(classes))), time.process_time()
    for t, (row, label) in enumerate(zip(rows, y.tolist(), strict=True)):
        said = model.predict_proba_one(row)
        chances[t] = [said.get(each, 0) for each in classes]
        model.learn_one(row, label)
    return chances, time.process_time() - start


def timed(X: pd.DataFrame, y: np.ndarray, engine: str = "native") -> tuple[ClassBacktest, float]:
    start = time.process_time()
    result = backtest(X, y, loss="multinomial", engine=engine, progress=False)
    assert isinstance(result, ClassBacktest)
    return result, time.process_time() - start


def main(data: Path) -> None:
    for name in TABLES:
        table = pd.read_parquet(data / f"{name}.parquet")
        X, y = table.drop(columns=["y", "time"], errors="ignore"), table["y"].to_numpy(int)
        runs = {"forest": forest(X, y)}
        backtest(X[:200], y[:200], loss="multinomial")  # Neither side is timed on its imports.
        result, first = timed(X, y)
        runs["jwerm"] = result.probabilities, first
        codes, rows = np.unique(y, return_inverse=True)[1], np.flatnonzero(result.scored)
        print(f"{name}: {len(rows):,} rows; last class {np.mean(y[rows] == y[rows - 1]):.4f}")
        is_old = np.ones(len(y), bool)
        is_old[np.unique(y, return_index=True)[1]] = False
        for who, (chances, seconds) in runs.items():
            chance = chances[rows, codes[rows]][is_old[rows]]
            losses = [-np.log(np.maximum(chance, floor)).mean() for floor in (1e-15, 1e-3)]
            accuracy = np.mean(chances[rows].argmax(axis=1) == codes[rows])
            print(
                f"  {who:7} log loss {losses[0]:.4f} (floor 0.001: {losses[1]:.4f}), "
                f"accuracy {accuracy:.4f}, {seconds:.2f} s"
            )
        again = float(np.median([timed(X, y)[1] for _ in range(5)]))
        times = {"first run": first, "later runs": again, "xla": timed(X, y, "xla")[1]}
        ratios = (f"{run} {own / runs['forest'][1]:.3f}" for run, own in times.items())
        print(f"  time over the forest's: {', '.join(ratios)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
