"""Saves a running backtest now and then, so that the same call can go on from there.

The file holds the state and the totals, and is replaced whole. What has been said of each row is
appended to a second file, of which only as much counts as the first vouches for.
"""

import os
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import numpy as np

from jwerm.backends.sharding import exchange
from jwerm.common import atomic
from jwerm.common.ragged import Index
from jwerm.data import spill
from jwerm.data.rows import Data
from jwerm.errors import InputError
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.remembered import Lengths
from jwerm.online.pipeline import Pipeline
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.persist.archive import Format, filled
from jwerm.persist.run_hash import Identity

SECONDS = 10.0
"""From one save to the next, unless saving would then take over a twentieth of the time."""
_REMEDY = "delete it to start again, or choose another path"
_FILE = Format("checkpoint", 1, _REMEDY)
_SETTLED = Ages, Lengths, Recipe, Pipeline, Timeline  # A run changes none of these.


class Checkpoint:
    """The files at a path.

    Args:
        inputs: Files and folders that it must keep out of.
    """

    def __init__(self, path: Any, inputs: tuple[Any, ...] = ()) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint is {path!r:.60}; give the path of a file.")
        self.path = Path(path)
        self._real = Path(os.path.realpath(path))
        self.rows_path = Path(f"{self._real}.jwerm-rows")
        for other in (Path(os.path.realpath(p)) for p in inputs):
            for own in self._real, self.rows_path, atomic.lock_file_of(path):
                same = own.exists() and other.exists() and own.samefile(other)
                # Some file systems ignore letter case.
                if same or Path(str(own).casefold()).is_relative_to(str(other).casefold()):
                    place = f"{'in' if other.is_dir() else 'over'} {other}"
                    raise InputError(
                        f"The checkpoint {path} would be written {place}, which the run reads or "
                        "writes; give it a path of its own."
                    )
        if self._real.is_dir():
            raise InputError(f"The checkpoint {path} is a folder; give a file name.")
        self._rows = self._saved = self._bytes = self._sum = 0

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    @contextmanager
    def kept(cls, given: Any, *inputs: Any) -> Generator["Checkpoint | None"]:
        """Hold the files at a path for a block, and delete them if that ends without an error."""
        if given is None or isinstance(given, Checkpoint):
            yield given
            return
        self = cls(given, inputs)
        with self._log_opened():
            yield self
            if self._writes:
                self._real.unlink(missing_ok=True)

    def resume(
        self, identity: Identity, run: Any, data: Data, columns: dict[str, np.ndarray]
    ) -> int:
        """Bring a new run to where the saved one was, and say how many rows that had swept.

        Args:
            identity: What must be the same as it was.
            run: An object whose attributes hold all else that changes, at any depth.
            columns: What the run fills in, row by row.
        """
        self._identity, self._run, self._data, self._columns = identity, run, data, columns
        self._record = np.dtype([(k, v.dtype, v.shape[1:]) for k, v in columns.items() if v.size])
        if (self._writes or exchange.is_open()) and self._real.exists():
            self._load()
        if exchange.is_open():
            self._require_agreement()
        self._due = monotonic() + SECONDS
        return self._saved

    def is_due(self, rows: int) -> bool:
        """Once so many rows are swept. A run that was long enough to save also saves its end."""
        self._rows, ended = rows, rows == len(self._data) and self._saved > 0
        return self._writes and (ended or monotonic() >= self._due)

    def save(self) -> None:
        began = monotonic()
        try:
            self._log.truncate(self._log.seek(self._bytes))
            for at, records in self._records(self._saved, self._rows):
                for name in self._record.names or ():
                    records[name] = self._columns[name][at]
                self._bytes += self._log.write(records.view(np.uint8).data)
                self._sum = zlib.crc32(records.view(np.uint8).data, self._sum)
            self._log.flush()
            os.fsync(self._log.fileno())
        except OSError as error:
            raise atomic.unwritable(self.rows_path, error) from None
        self._saved, plain, arrays = self._rows, {}, {}
        for name, owner, key in self._changing(self._run, "run"):
            is_plain = isinstance(value := owner[key], int | float | str | None)
            (plain if is_plain else arrays)[name] = value
        header = {"identity": self._identity, "rows": self._saved, "sum": self._sum, "plain": plain}
        _FILE.write(self.path, header, arrays)
        self._due = monotonic() + max(SECONDS, 20 * (monotonic() - began) * (SECONDS > 0))

    @property
    def _writes(self) -> bool:
        return jax.process_index() == 0

    @contextmanager
    def _log_opened(self) -> Generator[None]:
        """Lock the checkpoint, and open its file of rows."""
        if not self._writes:
            yield
            return
        with atomic.locked(self.path, wait=False):
            is_new = not self.rows_path.exists()
            try:
                self._log = self.rows_path.open("a+b")
            except OSError as error:
                raise atomic.unwritable(self.path, error) from None
            try:
                with self._log:
                    yield
            finally:  # Windows deletes no file that is open.
                if not self._real.exists() or (is_new and not self._bytes):
                    self.rows_path.unlink(missing_ok=True)

    def _load(self) -> None:
        with _FILE.reading(self.path) as (header, arrays, _):
            self._require_same(header["identity"])
            rows = header["rows"]
            if not self.rows_path.is_file():
                raise ValueError(f"{self.rows_path.name} is missing")
            with self.rows_path.open("rb") as log:
                for at, records in self._records(0, rows):
                    self._bytes += log.readinto(records.view(np.uint8).data)
                    self._sum = zlib.crc32(records.view(np.uint8).data, self._sum)
                    for name in self._record.names or ():
                        self._columns[name][at] = records[name]
            if (self._bytes, self._sum) != (rows * self._record.itemsize, header["sum"]):
                raise ValueError(f"{self.rows_path.name} does not match it")
            for name, owner, key in self._changing(self._run, "run"):
                if name in header["plain"]:
                    owner[key] = header["plain"][name]
                elif isinstance(owner[key], dict):
                    own = (k for k in arrays if k.startswith(f"{name}."))
                    owner[key] = {k.removeprefix(f"{name}."): arrays[k] for k in own}
                elif isinstance(owner[key], tuple):
                    owner[key] = filled({name: owner[key]}, arrays)[name]
                else:
                    owner[key] = arrays[name]
            self._run.restored()
            self._saved = rows

    def _require_same(self, saved: Identity) -> None:
        for kind, own in self._identity.items():
            for part, now in own.items():
                if (was := saved[kind].get(part)) != now:
                    raise InputError(
                        f"The checkpoint {self.path} is of a run with {kind} ({part}: {was!s:.24} "
                        f"then, {now:.24} now); {_REMEDY}."
                    )

    def _require_agreement(self) -> None:
        sums = exchange.gather("checkpoint", [np.array([self._saved, self._sum])])
        if len({str(own) for own in sums}) > 1:
            raise InputError(
                f"The processes do not all see the same checkpoint at {self.path}; put it on a "
                "disk that they share."
            )

    def _records(self, start: int, stop: int) -> Iterator[tuple[Index, np.ndarray]]:
        """Room for some rows of the sweep, piece by piece, with their places in the columns."""
        for run in spill.pieces(stop - start, width=self._record.itemsize // 32 + 1):
            at = self._data.at(slice(start + run.start, start + run.stop))
            yield at, np.zeros(run.stop - run.start, self._record)

    def _changing(self, holder: Any, path: str) -> Iterator[tuple[str, dict[str, Any], str]]:
        """The name of each attribute that may change, the dict that holds it, and its key."""
        for key, value in list(vars(holder).items()):
            name, is_ours = (
                f"{path}.{key}",
                type(value).__module__.startswith(("jwerm.evaluation", "jwerm.online")),
            )
            if isinstance(value, np.ndarray):
                if value.flags.writeable:
                    yield name, vars(holder), key
            elif isinstance(value, int | float | str | dict | None) or hasattr(value, "_fields"):
                if value is not self._columns:
                    yield name, vars(holder), key
            elif is_ours and not isinstance(value, _SETTLED):
                yield from self._changing(value, name)
