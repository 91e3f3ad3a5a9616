"""What `info` finds in a data folder: prepared folders, what ails others, and unfinished work."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nsynth_windowed.errors import DataError
from nsynth_windowed.names import version_numbers
from nsynth_windowed.progress import size_text
from nsynth_windowed.store.catalog import Catalog, dataset_catalogs
from nsynth_windowed.store.directory import Directory
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.locations import holds_our_files
from nsynth_windowed.store.resolver import Address, FolderCatalog, Name, resolve
from nsynth_windowed.write import report
from nsynth_windowed.write.destination import Destination, Leftover


class Finding(NamedTuple):
    """One thing that `info` reports, as text and as JSON."""

    text: str
    facts: dict[str, Any]
    folder: Folder | None = None


def take_inventory(name: Name | None, roots: Sequence[Directory]) -> list[Finding]:
    """All that a name takes in, or with none, all that the first data folder has."""
    if name is None:
        addresses = [Address(catalog, None, False) for catalog in dataset_catalogs(roots[0])]
        return [found for address in addresses for found in _findings(address, is_named=False)]
    address = resolve(name, roots)
    if isinstance(address.catalog, FolderCatalog):
        return [_of_folder(address)]
    return list(_findings(address, is_named=True)) or [_of_prepared(address.prepared())]


def _findings(address: Address, is_named: bool) -> Iterator[Finding]:
    catalog = address.catalog
    places = [place for place in catalog.places if address.covers(place.config, place.version)]
    if is_named or catalog.is_ours:
        versions = {place.version: catalog.at_version(place.version) for place in places}
        for place in sorted(places, key=lambda place: version_numbers(place.version)):
            yield _of_folder(Address(versions[place.version], place.config))
    for leftover in Destination.of(catalog).leftovers():
        is_shown = leftover.is_marked or holds_our_files(leftover.directory)
        if is_shown and address.covers(leftover.config, leftover.version):
            yield _of_leftover(leftover, catalog)


def _of_folder(address: Address) -> Finding:
    try:
        return _of_prepared(address.prepared())
    except DataError as error:
        path = str(address.catalog.directory(address.config))
        return Finding(str(error), {"path": path, "error": str(error)})


def _of_prepared(folder: Folder) -> Finding:
    faults, _ = folder.quick_faults(folder.manifest.files)
    if faults:
        error = str(folder.complaint(faults))
        return Finding(error, {"path": str(folder), "error": error})
    return Finding(report.summary(folder), report.as_json(folder), folder)


def _of_leftover(leftover: Leftover, catalog: Catalog) -> Finding:
    name = catalog.name
    if leftover.config:
        name = f"{catalog.title(leftover.config)}:{leftover.version}"
    text = (
        f"{leftover.directory} is unfinished: {size_text(leftover.size)} of a build or a copy that "
        f"has failed or is still running. Running that again uses it, and removing {name} frees it."
    )
    return Finding(text, {"path": str(leftover.directory), "unfinished_bytes": leftover.size})
