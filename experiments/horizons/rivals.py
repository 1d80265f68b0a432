"""Runs the rivals in an environment of their own, for they need an older pandas."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.horizons.tasks import KEY, Task, Windows

SCRIPT = Path(__file__).with_name("rivals_script.py")


class Run(NamedTuple):
    forecasts: Windows
    seconds: float


class Rivals(NamedTuple):
    """Without a ``python`` that has them, uv installs the versions that the script names."""

    python: str | None = None
    cache: Path | None = None

    def forecast(self, model: str, task: Task) -> Windows:
        """Give cached forecasts if the table, the windows and the script are all unchanged."""
        if self.cache is None:
            return self.run(model, task).forecasts
        rows = pd.util.hash_pandas_object(task.table).to_numpy().tobytes()
        digest = hashlib.sha256(rows + _job(model, task).encode() + SCRIPT.read_bytes())
        path = self.cache / f"{model}-{digest.hexdigest()[:16]}.npy"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            np.save(path, self.run(model, task).forecasts)
        return np.load(path)

    def run(self, model: str, task: Task) -> Run:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            task.table[[*KEY, "y", *task.known_ahead]].to_parquet(folder / "table.parquet")
            (folder / "job.json").write_text(_job(model, task))
            # LightGBM's threads otherwise spin, which is ten times slower on a busy machine.
            variables = os.environ | {"OMP_WAIT_POLICY": "passive"}
            command = [*self._command(), SCRIPT, folder]
            if subprocess.run(command, stdout=sys.stderr, env=variables).returncode:
                raise SystemExit(f"{model} failed; see above, or give --no-rivals.")
            with np.load(folder / "found.npz") as found:
                return Run(found["forecasts"], float(found["seconds"]))

    def _command(self) -> list[str]:
        if self.python:
            return [self.python]
        places = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if uv := shutil.which("uv", path=places):
            return [uv, "run", "--quiet", "--python", sys.executable, "--script"]
        raise SystemExit(
            "The rivals need uv; pip install it, or give --rivals-python or --no-rivals."
        )


def _job(model: str, task: Task) -> str:
    job = {"horizon": task.horizon, "season": task.season, "held_out": list(task.held_out)}
    return json.dumps({"model": model, **job})
