"""Saves a running backtest now and then, so that the same call can go on from there.

One file holds the states of the pipeline and of the accumulators, and is replaced whole. The
columns that have a value for each row grow too large for that, so their new rows are appended to a
second file. The first says how many of those rows count, and holds their checksum.
"""

import os
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import jax
import numpy as np

from jwerm.backends.sharding import exchange
from jwerm.common import arguments, atomic
from jwerm.common.ragged import Index
from jwerm.data import spill
from jwerm.data.rows import Data
from jwerm.errors import InputError
from jwerm.evaluation.evaluation import BacktestState, EvaluationState
from jwerm.evaluation.outputs import OutputsState
from jwerm.online.chunks import ChunkedState
from jwerm.persist.archive import Format, filled
from jwerm.persist.run_hash import Identity

SECONDS = 10.0
"""The time from one save to the next, unless saving would then take over a twentieth of it."""
_REMEDY = "delete it to start again, or choose another path"
_FILE = Format("checkpoint", 2, _REMEDY)


class Checkpoint:
    """The two files of a checkpoint. In a job of several processes, only the first writes them.

    Args:
        path: Where the file of the states lies.
        inputs: Files and folders that it must keep out of.
    """

    def __init__(self, path: arguments.Path, inputs: Sequence[arguments.Path] = ()) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint is {path!r:.60}; give the path of a file.")
        self.path = Path(path)
        self._real_path = Path(os.path.realpath(path))
        self._log = _RowLog(Path(f"{self._real_path}.jwerm-rows"))
        own_files = self._real_path, self._log.path, atomic.lock_file_of(path)
        for other in (Path(os.path.realpath(given)) for given in inputs):
            if any(_lies_at(file, other) for file in own_files):
                place = f"in {other}" if other.is_dir() else f"over {other}"
                raise InputError(
                    f"The checkpoint {path} would be written {place}, which the run reads or "
                    "writes; give it a path of its own."
                )
        if self._real_path.is_dir():
            raise InputError(f"The checkpoint {path} is a folder; give a file name.")

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    @contextmanager
    def kept(
        cls, given: "arguments.Path | Checkpoint | None", *inputs: arguments.Path
    ) -> Generator["Checkpoint | None"]:
        """Hold the files at a path for a block, and delete them if that ends without an error."""
        if given is None or isinstance(given, Checkpoint):
            yield given
            return
        checkpoint = cls(given, inputs)
        if not _is_writer():
            yield checkpoint
            return
        with checkpoint._locked():
            yield checkpoint
            checkpoint._real_path.unlink(missing_ok=True)

    def resume(self, identity: Identity, data: Data, first: BacktestState) -> BacktestState | None:
        """Begin a run, and give the state that an earlier one saved, if any did.

        Args:
            identity: What must be the same as it was in that run.
            data: The rows that the run is fed.
            first: Its state before any of them. The saved rows are read into its outputs.
        """
        self._identity, self._data = identity, data
        saved = None
        if (_is_writer() or exchange.is_open()) and self._real_path.exists():
            saved = self._load(first)
        if exchange.is_open():
            self._require_agreement()
        self._due = monotonic() + SECONDS
        return saved

    def save_if_due(self, state: BacktestState) -> None:
        """Save the state if it is time to. A run that has saved before also saves its end."""
        began = monotonic()
        has_ended = state.rows == len(self._data) and self._log.rows > 0
        if not _is_writer() or not (has_ended or began >= self._due):
            return
        self._log.append(state.evaluation.outputs, self._data, state.rows)
        header = {"identity": self._identity, "rows": state.rows, "sum": self._log.checksum}
        _FILE.write(self.path, header, _without_outputs(state))
        wait = max(SECONDS, 20 * (monotonic() - began)) if SECONDS else 0
        self._due = monotonic() + wait

    @contextmanager
    def _locked(self) -> Generator[None]:
        """Lock the checkpoint, and open its file of rows."""
        log = self._log
        with atomic.locked(self.path, wait=False):
            is_new = not log.path.exists()
            try:
                log.file = log.path.open("a+b")
            except OSError as error:
                raise atomic.unwritable(self.path, error) from None
            try:
                with log.file:
                    yield
            finally:  # Windows deletes no file that is open.
                if not self._real_path.exists() or (is_new and not log.size):
                    log.path.unlink(missing_ok=True)

    def _load(self, first: BacktestState) -> BacktestState:
        outputs = first.evaluation.outputs
        with _FILE.reading(self.path) as (header, arrays, _):
            self._require_same(header["identity"])
            self._log.read(outputs, self._data, header["rows"], header["sum"])
            pipeline, evaluation = filled(_without_outputs(first), arrays)
        return BacktestState(self._log.rows, pipeline, evaluation._replace(outputs=outputs))

    def _require_same(self, saved: Identity) -> None:
        for difference, parts in self._identity.items():
            for part, now in parts.items():
                then = saved[difference].get(part)
                if then != now:
                    raise InputError(
                        f"The checkpoint {self.path} is of a run with {difference} ({part}: "
                        f"{then!s:.24} then, {now:.24} now); {_REMEDY}."
                    )

    def _require_agreement(self) -> None:
        seen = exchange.gather("checkpoint", [np.array([self._log.rows, self._log.checksum])])
        if len({str(own) for own in seen}) > 1:
            raise InputError(
                f"The processes do not all see the same checkpoint at {self.path}; put it on a "
                "disk that they share."
            )


class _RowLog:
    """A file with one record of the outputs for each row, in the order in which rows are fed.

    Attributes:
        rows: How many records count. An interrupted save may have left more.
        size: Their bytes.
        checksum: Their CRC-32.
    """

    file: BinaryIO

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = self.size = self.checksum = 0

    def append(self, outputs: OutputsState, data: Data, rows: int) -> None:
        """Write the records that are new, up to so many in all."""
        try:
            self.file.seek(self.size)
            self.file.truncate()
            for at, records in _blank_records(outputs, data, self.rows, rows):
                for name in records.dtype.names or ():
                    records[name] = outputs[name][at]
                content = records.view(np.uint8).data
                self.size += self.file.write(content)
                self.checksum = zlib.crc32(content, self.checksum)
            self.file.flush()
            os.fsync(self.file.fileno())
        except OSError as error:
            raise atomic.unwritable(self.path, error) from None
        self.rows = rows

    def read(self, outputs: OutputsState, data: Data, rows: int, checksum: int) -> None:
        """Read so many records into the outputs. A ValueError says that they are damaged."""
        if not self.path.is_file():
            raise ValueError(f"{self.path.name} is missing")
        expected_size = 0
        with self.path.open("rb") as file:
            for at, records in _blank_records(outputs, data, 0, rows):
                content = records.view(np.uint8).data
                expected_size += records.nbytes
                self.size += file.readinto(content)
                self.checksum = zlib.crc32(content, self.checksum)
                for name in records.dtype.names or ():
                    outputs[name][at] = records[name]
        if self.size != expected_size or self.checksum != checksum:
            raise ValueError(f"{self.path.name} does not match it")
        self.rows = rows


def _blank_records(
    outputs: OutputsState, data: Data, start: int, stop: int
) -> Iterator[tuple[Index, np.ndarray]]:
    """Give blank records for some of the rows, piece by piece, with their places in the data."""
    fields = [(name, own.dtype, own.shape[1:]) for name, own in outputs.items() if own.size]
    record = np.dtype(fields)
    for piece in spill.pieces(stop - start, width=record.itemsize // 32 + 1):
        at = data.at(slice(start + piece.start, start + piece.stop))
        yield at, np.zeros(piece.stop - piece.start, record)


def _without_outputs(state: BacktestState) -> tuple[ChunkedState, EvaluationState]:
    return state.pipeline, state.evaluation._replace(outputs={})


def _is_writer() -> bool:
    return jax.process_index() == 0


def _lies_at(file: Path, other: Path) -> bool:
    """Whether a file is another, or lies in that folder. Some file systems ignore letter case."""
    if file.exists() and other.exists() and file.samefile(other):
        return True
    return Path(str(file).casefold()).is_relative_to(str(other).casefold())
