"""`<dataset>/.config/`: the default config, the list of folders, and what each version is."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from nsynth_windowed.config import Config, stored_config
from nsynth_windowed.errors import DataError, DeniedError, option, reading_from, writing_to
from nsynth_windowed.names import version_numbers
from nsynth_windowed.store.content import DISPUTED, Content
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.fingerprint import canonical_json, digest_of

# TFDS reads the first, and the second is for web servers, which cannot list.
_DEFAULT_FILE, _LIST_FILE = "metadata.json", "prepared.json"
# A key may be good for one folder alone, and some servers deny what they do not have.
_ABSENT = (FileNotFoundError, NotADirectoryError, DeniedError)


class _Record(msgspec.Struct):
    content: Content
    digest: str


@dataclass(frozen=True)
class Register:
    """The small files that describe a dataset as a whole."""

    dataset_folder: Directory

    @property
    def _directory(self) -> Directory:
        return self.dataset_folder / ".config"

    def content_file(self, version: str) -> str:
        return f"{self._directory}/{_content_name(version)}"

    def content(self, version: str) -> Content:
        """What a version is. Empty if that is not recorded, as in data of earlier releases."""
        try:
            with reading_from(self.content_file(version)), suppress(*_ABSENT):
                stored = self._directory.read(_content_name(version))
                return _checked(msgspec.json.decode(stored, type=_Record))
        except ValueError, msgspec.MsgspecError:
            raise DataError(
                f"{self.content_file(version)} is cut or changed. Copy the dataset again with "
                f"{option('overwrite', True)}, or delete that file to go by the folders alone."
            ) from None
        return {}

    def default_name(self) -> str | None:
        """The name of the default config, which may be another builder's."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(self._directory.read(_DEFAULT_FILE))["default_config_name"])
        return None

    def default_config(self) -> Config | None:
        return stored_config(self.default_name() or "")

    def versions(self) -> list[str]:
        """The versions that have a record."""
        names = (re.fullmatch(_content_name("(.*)"), one) for one in self._directory.find(0) or ())
        return [name[1] for name in names if name and version_numbers(name[1])]

    def folders(self) -> list[str]:
        """Each `<config>/<version>`."""
        with suppress(OSError, ValueError, msgspec.MsgspecError):
            return msgspec.json.decode(self._directory.read(_LIST_FILE), type=list[str])
        return []

    def record_content(self, version: str, content: Content) -> None:
        known = {key: value for key, value in sorted(content.items()) if value != DISPUTED}
        record = {"content": known, "digest": digest_of(canonical_json(known))}
        self._update(_content_name(version), record if known else {})

    def record_default(self, default: Config | None) -> None:
        """Name the default config, unless another builder's is named."""
        named = self.default_name()
        if not named or stored_config(named):
            self._update(_DEFAULT_FILE, {"default_config_name": default.name} if default else {})

    def record_folders(self, folders: list[str]) -> None:
        self._update(_LIST_FILE, folders)

    def _update(self, name: str, value: Any) -> None:
        """Make a file hold a value, or delete it if the value is empty."""
        wanted, stored = json.dumps(value).encode() if value else None, None
        with suppress(FileNotFoundError):
            stored = self._directory.read(name)
        if stored == wanted:
            return
        with writing_to(self._directory):
            if wanted:
                self._directory.write(name, [wanted])
            else:
                self._directory.delete([name])


def _checked(record: _Record) -> Content:
    if record.digest != digest_of(canonical_json(record.content)):
        raise ValueError
    return record.content


def _content_name(version: str) -> str:
    return f"version-{version}.json"
