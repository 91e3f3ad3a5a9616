"""A folder that is read through TensorFlow's own file systems, as `gs://` is under `tfds.load`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from nsynth_windowed.errors import DeniedError, StoreError, UsageError
from nsynth_windowed.store.bucket import SCHEMES
from nsynth_windowed.store.directory import Block, PathLike, changed_file_error, is_url

_READ_BYTES = 1 << 24


def is_for_tensorflow(location: PathLike | None) -> bool:
    """Whether a URL is one that TensorFlow reads itself, and so also on remote workers."""
    if not location or not is_url(location):
        return False
    scheme = os.fspath(location).partition("://")[0]
    return scheme == "gs" or scheme not in SCHEMES


@dataclass(frozen=True)
class GfileDirectory:
    """A read-only `Directory` at a URL."""

    url: str
    is_remote: ClassVar[bool] = True

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> GfileDirectory:
        return GfileDirectory(f"{self.url}/{name}")

    @property
    def parent(self) -> GfileDirectory:
        return GfileDirectory(self.url.rpartition("/")[0])

    @contextmanager
    def _gfile(self) -> Iterator[Any]:
        import tensorflow as tf

        try:
            yield tf.io.gfile
        except tf.errors.NotFoundError:
            raise FileNotFoundError(self.url) from None
        except tf.errors.OpError as error:
            is_denied = isinstance(error, tf.errors.PermissionDeniedError)
            raise (DeniedError if is_denied else StoreError)(
                f"TensorFlow cannot read {self.url} ({type(error).__name__}). Check the URL, and "
                "GOOGLE_APPLICATION_CREDENTIALS."
            ) from error

    def read(self, name: str) -> bytes:
        return b"".join(self.blocks(name))

    def blocks(self, name: str) -> Iterator[Block]:
        with self._gfile() as gfile, gfile.GFile(f"{self.url}/{name}", "rb") as file:
            while block := file.read(_READ_BYTES):
                yield block

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        with self._gfile() as gfile, gfile.GFile(f"{self.url}/{name}", "rb") as file:
            file.seek(start)
            data = file.read(len(buffer))
        if len(data) != len(buffer):
            raise changed_file_error(f"{self.url}/{name}")
        buffer[:] = data

    def find(self, depth: int) -> list[str]:
        try:
            with self._gfile() as gfile:
                names = [name.rstrip("/") for name in gfile.listdir(self.url) if name[0] != "."]
        except FileNotFoundError:
            return []
        if not depth:
            return names
        return [f"{name}/{below}" for name in names for below in (self / name).find(depth - 1)]

    def write(self, name: str, blocks: Iterable[Block]) -> None:
        raise UsageError(f"{self.url} is read-only here. Use `nsynth-windowed push`.")

    def delete(self, names: Iterable[str]) -> None:
        self.write("", ())
