"""A saved file: a NumPy ``.npz`` archive of plain arrays, one of which holds a JSON header."""

import json
import os
import zipfile
import zlib
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax.tree_util import KeyPath

import jwerm
from jwerm.common.arguments import Path
from jwerm.common.atomic import replacing
from jwerm.common.ragged import Ragged
from jwerm.errors import InputError

Tree = TypeVar("Tree")
Arrays: TypeAlias = dict[str, np.ndarray]
Checksums: TypeAlias = tuple[int, ...]
"""The checksums of a file's arrays. They tell one saved state from another."""

_BAD_BYTES = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError
_BAD_CONTENTS = LookupError, ValueError, TypeError, AttributeError


class Archive(NamedTuple):
    """What a file holds. Nothing has checked its header beyond the format and the version."""

    header: dict
    arrays: Arrays
    checksums: Checksums


@dataclass(frozen=True)
class Format:
    """A kind of file.

    Attributes:
        name: What such a file holds.
        version: The version that is written, which is the newest that can be read.
        remedy: What to do about a file that is damaged.
    """

    name: str
    version: int
    remedy: str

    def write(self, path: Path, header: Mapping[str, object], tree: object) -> Checksums:
        """Write the arrays of a tree, as `named` names them. The file is replaced once whole."""
        stamp = {
            "format": f"jwerm {self.name}",
            "version": self.version,
            "written_by": jwerm.__version__,
        }
        text = json.dumps({**stamp, **header}, default=lambda number: number.tolist())
        arrays = named(tree) | {"header": np.frombuffer(text.encode(), np.uint8)}
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
            return _checksums(file)

    @contextmanager
    def reading(self, path: Path) -> Generator[Archive]:
        """Read a file. Whatever then does not fit, within the block, is reported as damage."""
        try:
            yield self._read(path)
        except InputError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from None
        except (*_BAD_BYTES, *_BAD_CONTENTS) as error:
            raise InputError(
                f"{path} is damaged, or is not a saved {self.name} ({error!s:.80}); {self.remedy}."
            ) from None

    def header(self, path: Path) -> dict:
        """Look at a file's header alone. It is empty if that fails, and `reading` then says why."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as members:
                return dict(json.loads(members["header"].tobytes()))
        except (*_BAD_BYTES, *_BAD_CONTENTS):
            return {}

    def _read(self, path: Path) -> Archive:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as members:
            if zipfile.ZipFile(file).testzip():
                raise ValueError("a checksum is wrong")
            header = json.loads(members["header"].tobytes())
            if header["format"] != f"jwerm {self.name}":
                raise ValueError("it has another format")
            if header["version"] > self.version:
                raise InputError(
                    f"{path} has format version {header['version']}, from a newer jwerm; "
                    f"this one reads up to {self.version}. Upgrade jwerm."
                )
            return Archive(header, dict(members), _checksums(file))


class SeenFiles:
    """The checksums of each file as one forecaster last loaded or saved it."""

    def __init__(self) -> None:
        self._by_real_path: dict[str, Checksums] = {}

    def expected(self, path: Path, overwrite: bool) -> Checksums | None:
        """Give what a save must find at a path, or None if it may replace anything."""
        return None if overwrite else self._by_real_path.get(os.path.realpath(path))

    def note(self, path: Path, checksums: Checksums) -> None:
        self._by_real_path[os.path.realpath(path)] = checksums


def checksums_of(path: Path) -> Checksums | None:
    """Give those of the file that is at a path now, or None if no archive can be read there."""
    try:
        with open(path, "rb") as file:
            return _checksums(file)
    except (OSError, zipfile.BadZipFile):
        return None


def named(tree: object) -> Arrays:
    """Name a tree's arrays by their paths. Arrays of objects are caches, and are left out."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(keys): leaf for keys, leaf in leaves if leaf.dtype != object}


def filled(template: Tree, arrays: Arrays) -> Tree:
    """Put saved arrays in a tree like the template. Only tables of rows may differ in length."""

    def fill(keys: KeyPath, like: np.ndarray | Ragged) -> np.ndarray | Ragged:
        if isinstance(like, Ragged):
            return _saved_table(keys, like, arrays)
        found = _saved_array(keys, like, arrays)
        if len(like) not in (0, len(found)):
            raise ValueError(f"{_name(keys)} has the wrong length")
        return found

    return jax.tree.map_with_path(fill, template, is_leaf=lambda node: isinstance(node, Ragged))


def _saved_table(keys: KeyPath, like: Ragged, arrays: Arrays) -> Ragged:
    found = jax.tree.map_with_path(
        lambda inner, column: _saved_array((*keys, *inner), column, arrays), like
    )
    lengths = {len(column) for column in jax.tree.leaves(found.rows)}
    has_valid_counts = found.counts.shape == like.counts.shape and (found.counts >= 0).all()
    if not has_valid_counts or lengths != {found.counts.sum()}:
        raise ValueError(f"{_name(keys)} has the wrong length")
    return found


def _saved_array(keys: KeyPath, like: np.ndarray, arrays: Arrays) -> np.ndarray:
    if like.dtype == object:
        return like
    found = arrays[_name(keys)]
    differs_only_in_byte_order = np.can_cast(found.dtype, like.dtype, "equiv")
    has_same_axes = found.ndim == like.ndim and found.shape[1:] == like.shape[1:]
    if not (differs_only_in_byte_order and has_same_axes):
        raise ValueError(f"{_name(keys)} has the wrong shape")
    return np.ascontiguousarray(found, like.dtype)


def _name(keys: KeyPath) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")


def _checksums(file: BinaryIO) -> Checksums:
    with zipfile.ZipFile(file) as archive:
        return tuple(member.CRC for member in archive.infolist())
