"""The right to change a folder in a bucket, which lapses if its holder dies.

It is a file that is written only by conditional puts. Its holder rewrites it all the time, and
whoever has seen it unchanged for `SECONDS` may take it. So no two clocks are ever compared.
"""

import itertools
import threading
import time
import uuid
from contextlib import suppress

from nsynth_windowed.errors import StoreError
from nsynth_windowed.progress import say
from nsynth_windowed.store.bucket import CONDITIONAL_ADVICE, Bucket, Revision
from nsynth_windowed.write.lock import LOCK

SECONDS = 15.0
_RENEWALS_PER_TERM = 5


class Lease:
    """Held for the time of a `with` block, which begins by waiting for any other holder."""

    def __init__(self, folder: Bucket) -> None:
        self._folder, self._token, self._count = folder, uuid.uuid4().hex, itertools.count()
        self._revision: Revision | None = None
        self._renewed_at = 0.0
        self._renewing, self._ended = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> None:
        seen, seen_since = None, 0.0
        while not self._take():
            with suppress(FileNotFoundError):
                self._revision = None
                _, current = self._folder.read_revision(LOCK)
                if not seen:
                    say(f"Another process is preparing {self._folder}; waiting for it.")
                if current != seen:
                    seen, seen_since = current, time.monotonic()
                if time.monotonic() - seen_since > SECONDS:
                    self._revision = current
                else:
                    time.sleep(SECONDS / _RENEWALS_PER_TERM / 4)
        # Of these two puts, a store that knows conditions refuses the first and takes the second.
        if self._put(None) or not self._take():
            self._folder.delete([LOCK])
            raise StoreError(f"{self._folder} mistakes a write's condition. {CONDITIONAL_ADVICE}")
        self._renewer.start()

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._renewer.join()
        with suppress(StoreError):  # Then it lapses.
            self.require_held()
            self._folder.delete([LOCK])

    def require_held(self) -> None:
        """Raise unless the lease is still ours, with time to spare."""
        # Unlike the monotonic clock, this one also runs while the machine sleeps.
        if abs(time.time() - self._renewed_at) > SECONDS / 2 and not self._take():
            raise StoreError(
                f"Another process has taken over {self._folder}, since this one had not been "
                f"heard from for {SECONDS:g} s. Run this again."
            )

    def _take(self) -> bool:
        """Write the file, if it is still as it was last seen. Whether it is ours now."""
        with self._renewing:
            began = time.time()
            revision = self._put(self._revision)
            if not revision and (own := self._own_revision()):
                revision = self._put(own)  # Those who wait may have seen that one for long.
            self._revision = revision or self._revision
            self._renewed_at = began if revision else 0
            return bool(revision)

    def _put(self, expected: Revision | None) -> Revision | None:
        return self._folder.write_if(LOCK, f"{self._token} {next(self._count)}".encode(), expected)

    def _own_revision(self) -> Revision | None:
        """The file's revision, if it is ours: a put whose reply was lost fails when repeated."""
        with suppress(FileNotFoundError):
            text, revision = self._folder.read_revision(LOCK)
            if text.startswith(self._token.encode()):
                return revision
        return None

    def _keep_renewing(self) -> None:
        while not self._ended.wait(SECONDS / _RENEWALS_PER_TERM):
            with suppress(StoreError):
                self._take()

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()  # Workers on other machines write under their builder's lease.
