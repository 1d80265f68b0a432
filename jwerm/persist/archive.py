"""A saved file: a NumPy ``.npz`` archive of plain arrays, one of which holds a JSON header."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, TypeVar

import jax
import numpy as np

import jwerm
from jwerm.common.atomic import replacing
from jwerm.common.ragged import Ragged
from jwerm.errors import InputError

T = TypeVar("T")
Path = str | os.PathLike[str]
Checksums = tuple[int, ...]
"""Those of a file's arrays. They tell one saved state from another."""


class Opened(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checksums: Checksums


@dataclass(frozen=True)
class Format:
    """A kind of file. ``encode`` and ``decode`` are the hooks of ``json`` for its header."""

    name: str
    version: int
    remedy: str  # For a damaged one.
    encode: Callable[[Any], Any] | None = None
    decode: Callable[[dict[str, Any]], Any] | None = None

    def write(self, path: Path, header: dict[str, Any], tree: Any) -> Checksums:
        """Each array is named by its path in the tree. The file is replaced once it is whole."""
        own = {"format": f"jwerm {self.name}", "version": self.version}
        text = json.dumps(own | {"written_by": jwerm.__version__} | header, default=self.encode)
        arrays: dict[str, Any] = named(tree)
        arrays["header"] = np.frombuffer(text.encode(), np.uint8)
        with replacing(path) as file:
            np.savez(file, **arrays)
            return _checksums(file)

    @contextmanager
    def reading(self, path: Path) -> Generator[Opened]:
        """Read a file. Whatever then does not fit, within the block, is reported as damage."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                if zipfile.ZipFile(file).testzip():
                    raise ValueError("a checksum is wrong")
                text = archive["header"].tobytes()
                if (plain := json.loads(text))["format"] != f"jwerm {self.name}":
                    raise ValueError("it has another format")
                if plain["version"] > self.version:
                    raise InputError(
                        f"{path} has format version {plain['version']}, from a newer jwerm; "
                        f"this one reads up to {self.version}. Upgrade jwerm."
                    )
                arrays, checksums = {name: archive[name] for name in archive}, _checksums(file)
            yield Opened(json.loads(text, object_hook=self.decode), arrays, checksums)
        except InputError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from None
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(LookupError, ValueError, TypeError, AttributeError),
        ) as error:
            raise InputError(
                f"{path} is damaged, or is not a saved {self.name} ({error!s:.80}); {self.remedy}."
            ) from None


def checksums_of(path: Path) -> Checksums | None:
    """Give those of the file that is at a path now, or None if no archive can be read there."""
    try:
        with open(path, "rb") as file:
            return _checksums(file)
    except (OSError, zipfile.BadZipFile):
        return None


def _checksums(file: BinaryIO) -> Checksums:
    with zipfile.ZipFile(file) as archive:
        return tuple(member.CRC for member in archive.infolist())


def named(tree: object) -> dict[str, np.ndarray]:
    """A tree's arrays by their paths. Those of objects are caches, and are left out."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(keys): leaf for keys, leaf in leaves if leaf.dtype != object}


def filled(template: T, arrays: dict[str, np.ndarray]) -> T:
    """The tree with the saved arrays in it. Only tables of rows may differ in length."""

    def table(keys: Any, node: Any) -> Any:
        found = jax.tree.map_with_path(lambda more, leaf: column((*keys, *more), leaf), node)
        if isinstance(node, Ragged):
            lengths = {len(values) for values in jax.tree.leaves(found.rows)}
            is_sound = found.counts.shape == node.counts.shape and (found.counts >= 0).all()
            if not is_sound or lengths != {found.counts.sum()}:
                raise ValueError(f"{_name(keys)} has the wrong length")
        elif len(node) not in (0, len(found)):
            raise ValueError(f"{_name(keys)} has the wrong length")
        return found

    def column(keys: Any, like: np.ndarray) -> np.ndarray:
        if like.dtype == object:
            return like
        found = arrays[_name(keys)]
        if (found.dtype.str[1:], found.ndim, found.shape[1:]) != (
            like.dtype.str[1:],
            like.ndim,
            like.shape[1:],
        ):
            raise ValueError(f"{_name(keys)} has the wrong shape")
        return np.ascontiguousarray(found, like.dtype)

    return jax.tree.map_with_path(table, template, is_leaf=lambda node: isinstance(node, Ragged))


def _name(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")
