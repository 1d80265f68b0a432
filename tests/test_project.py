"""Imports go one way, and the project sets itself up."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["errors", "common"],
    ["weights", "losses", "risk"],
    ["numerics", "data"],
    ["backends"],
    ["models"],
    ["online"],
    ["evaluation"],
    ["history"],
    ["horizons"],
    ["persist"],
    ["report"],
    ["api"],
    ["theory", "transfer"],
    ["simulate"],
    ["io", "cli", "__init__", "__main__"],
]


def imports_of_modules():
    """Each module's imports of others, wherever in its file they stand."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "jwerm").rglob("*.py")
    }
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                found[name] |= {own if own in paths else node.module for own in inner}
    return found


def test_imports_run_one_way():
    depths = {name: depth for depth, names in enumerate(LAYERS) for name in names}

    def depth_of(module):
        return depths[[*module.split("."), "__init__"][1]]

    imports = imports_of_modules()
    upward = [(a, b) for a in imports for b in imports[a] if depth_of(b) > depth_of(a)]
    assert upward == []


def test_no_imports_go_round_in_a_circle():
    TopologicalSorter(imports_of_modules()).prepare()  # It raises a CycleError, which names one.


def packages_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_module_imports_where_array_like_is_not_a_union():
    """From NumPy 2.5 on it is an alias, which cannot be joined by ``|`` to a quoted type."""
    script = """
import importlib, pkgutil, numpy.typing, jax, sklearn.base, flax.linen, optax
numpy.typing.ArrayLike = memoryview
import jwerm
for module in pkgutil.walk_packages(jwerm.__path__, "jwerm."):
    if "._" not in module.name:
        importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_only_the_demo_imports_a_package_that_is_not_required():
    """One that merely comes along with an extra would be missing from a plain install."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    required = {canonicalize_name(Requirement(need).name) for need in needs}
    # Jinja2 requires markupsafe, and only a caller who asks for a polars frame needs polars.
    present = {"jwerm", "markupsafe", "polars", *sys.stdlib_module_names}
    for package, distributions in packages_distributions().items():
        if required.intersection(map(canonicalize_name, distributions)):
            present.add(package)
    others = {
        (path.name, package)
        for path in (ROOT / "jwerm").rglob("*.py")
        for package in packages_imported_by(path)
        if package not in present
    }
    assert others == {("demo_data.py", "arch")}


@pytest.mark.parametrize(
    ("python", "jaxlib"), [("3.11", "0.10.2"), ("3.14", "0.10.2"), ("3.15", "0.11.1")]
)
def test_the_build_takes_the_oldest_jaxlib_with_a_wheel(python, jaxlib):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    pins = [
        str(need.specifier)
        for need in map(Requirement, needs)
        if need.name == "jaxlib"
        and (not need.marker or need.marker.evaluate({"python_version": python}))
    ]
    assert pins == [f"=={jaxlib}"]


FAKE_PYTHON = """#!/bin/sh
# It claims a version, and makes an environment in which nothing needs installing.
case $1 in
  -c) exec "{real}" -c "import sys; sys.version_info = {version}; $2" ;;
  -m) for venv; do :; done; rm -rf "$venv"; mkdir -p "$venv/bin"; cp "$0" "$venv/bin/python"
      for tool in pip uv; do printf '#!/bin/sh\\n' >"$venv/bin/$tool"; done
      chmod +x "$venv"/bin/* ;;
  *) echo "{version}" ;;
esac
"""


@pytest.mark.parametrize(
    ("present", "named", "usual", "runs"),
    [
        (None, None, 10, None),
        (None, 12, 10, 12),
        (10, 12, 10, 12),
        (10, None, 11, 11),
        (11, 12, 11, 12),
        (12, 12, 11, 12),
        (12, None, 10, 12),
        (12, 10, 11, None),
    ],
)
def test_run_uses_the_python_that_is_asked_for(tmp_path, present, named, usual, runs):
    def python(minor, name):
        (path := tmp_path / name).write_text(
            FAKE_PYTHON.format(real=sys.executable, version=(3, minor))
        )
        path.chmod(0o755)
        return str(path)

    (tmp_path / "kernels/ffi").mkdir(parents=True)
    for name in "pyproject.toml", "kernels/CMakeLists.txt", "kernels/ffi/cpu.cc":
        (tmp_path / name).touch()
    if present:
        subprocess.run([python(present, "old"), "-m", "venv", tmp_path / ".venv"], check=True)
        (tmp_path / ".venv/package").touch()
    python(usual, "python3")
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    variables |= {"PYTHON": python(named, "named")} if named else {}
    line = [shutil.copy(ROOT / "run", tmp_path), "python", "--version"]
    ended = subprocess.run(line, env=variables, capture_output=True, text=True)
    if runs:
        assert (ended.returncode, ended.stdout) == (0, f"(3, {runs})\n")
    else:
        assert ended.returncode == 2
        assert re.fullmatch(r"jwerm needs Python 3.11 or later, but .* is 3.10; .*\n", ended.stderr)
    is_kept = present is not None and runs in (None, present)
    assert (tmp_path / ".venv/package").exists() == is_kept


def test_run_builds_the_kernels_again_only_when_they_change(tmp_path):
    for folder in "kernels/ffi", ".venv/bin":
        (tmp_path / folder).mkdir(parents=True)
    for name in "pyproject.toml", "kernels/CMakeLists.txt", "kernels/ffi/cpu.cc":
        (tmp_path / name).touch()
    for tool, script in {"python": "echo 3.12", "pip": ":", "uv": 'echo "$@"'}.items():
        (tmp_path / ".venv/bin" / tool).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / ".venv/bin" / tool).chmod(0o755)
    run, variables = shutil.copy(ROOT / "run", tmp_path), {"PATH": os.environ["PATH"]}

    def installed(task):
        ended = subprocess.run([run, task], env=variables, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return re.findall(r"--editable|demo,\w+", ended.stderr)

    assert installed("test") == ["--editable", "demo,test"]
    assert installed("docs") == ["demo,docs"]
    assert installed("test") == installed("docs") == []
    (tmp_path / "kernels/ffi/cpu.cc").write_text("// changed")
    assert installed("docs") == ["--editable", "demo,docs"]
