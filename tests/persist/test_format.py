"""The names in a saved file are those of fields in the code, so a rename would break users' files.

Run as a script, this module writes the list of names for the present version of the format.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import jwerm

HALF_LIVES = jwerm.Exponential([30, np.inf])
CASES = {
    "mix": {"series": "shop", "lags": [1], "calendar": "weekday", "level": 90},
    "leader": {
        "weights": jwerm.Window(20) + jwerm.Brown(0.1) + jwerm.PowerLaw(1) + jwerm.Profile([1, 2]),
        "model": jwerm.Linear(),
        "select": "leader",
    },
    "gradient": {"select": jwerm.Gradient()},
    "basis": {"weights": HALF_LIVES, "model": jwerm.Basis()},
    "network": {"weights": HALF_LIVES, "model": jwerm.MLP(2, 1)},
    "estimator": {"weights": HALF_LIVES, "model": jwerm.Estimator(Ridge())},
    "classes": {"loss": "multinomial"},
}
ADVICE = (
    "A saved forecaster has other names than before, so files that users hold would not load. "
    "A change of names needs a new version of the format, in jwerm/persist/forecaster_file.py, and "
    "a migration from the old one, like jwerm/persist/version_1/. Once those exist, or if this "
    "version has not been released, write the list again: python tests/persist/test_format.py"
)


def list_of(version):
    return Path(__file__).parents[1] / "fixtures" / f"format-v{version}.json"


def keys_in(value, path):
    """Name the keys of a header at any depth. scikit-learn's arguments are left out."""
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item, f"{path}[]")
    elif isinstance(value, dict):
        kind = value.get("class", "")
        path = f"{path}({kind})" if kind else path
        for key, item in value.items():
            yield f"{path}.{key}"
            if not kind.startswith("sklearn."):
                yield from keys_in(item, f"{path}.{key}")


def saved_names(case, folder):
    """Give the version of a case's file, and the names of its arrays and of its header's keys."""
    steps = np.arange(24)
    table = {"day": np.datetime64("2024-01-01") + steps, "x": np.sin(steps), "y": np.cos(steps)}
    if "series" in CASES[case]:
        table["day"] = np.datetime64("2024-01-01") + steps // 2
        table["shop"] = np.array(["a", "b"])[steps % 2]
    if case == "classes":
        table["y"] = np.where(table["y"] > 0, "up", "down")
    path = Path(folder) / f"{case}.npz"
    jwerm.Forecaster(time="day", **CASES[case]).fit(table, "y").save(path)
    with np.load(path) as file:
        header = json.loads(file["header"].tobytes())
        return header["version"], {*file, *keys_in(header, "header")}


@pytest.mark.parametrize("case", CASES)
def test_the_names_in_a_file_are_those_of_its_version(case, tmp_path):
    version, names = saved_names(case, tmp_path)
    assert list_of(version).exists(), ADVICE
    listed = json.loads(list_of(version).read_text())
    assert names == {*listed["every case"], *listed[case]}, ADVICE


if __name__ == "__main__":
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            version, found[case] = saved_names(case, folder)
    common = set.intersection(*found.values())
    listed = {"every case": sorted(common)} | {case: sorted(found[case] - common) for case in found}
    list_of(version).write_text(json.dumps(listed, indent=1) + "\n")
