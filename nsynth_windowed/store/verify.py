"""Checks every byte of a prepared folder against its manifest."""

from nsynth_windowed.progress import bar
from nsynth_windowed.store.files import FileEntry, fault
from nsynth_windowed.store.fingerprint import notes_fingerprint, split_fingerprint
from nsynth_windowed.store.folder import Folder
from nsynth_windowed.store.manifest import MANIFEST
from nsynth_windowed.threads import cores, thread_map

# More readers than cores keep a cold disk's queue full.
_LEAST_READERS = 8


def find_faults(folder: Folder) -> dict[str, str]:
    """What is wrong, by file name. Empty if the folder is as it was built."""
    files = folder.manifest.files
    with bar("Verifying", folder.size, "B") as progress:

        def check(entry: FileEntry) -> str | None:
            return fault(folder.path / entry.name, entry, thorough=True, advance=progress.update)

        problems = thread_map(check, files, max(cores(), _LEAST_READERS))
        faults = {f.name: problem for f, problem in zip(files, problems, strict=True) if problem}
    if faults:
        return faults
    for split, entry in folder.splits.items():
        notes = notes_fingerprint(folder.schema, folder.table(entry.recordings))
        if split_fingerprint(notes, folder.config, folder.index(split)[0]) != entry.fingerprint:
            return {MANIFEST: f"changed: its fingerprint of {split} is not that of the index"}
    return {}
