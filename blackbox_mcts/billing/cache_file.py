"""The cache's SQLite file. It has a thread of its own, since another process may hold the lock for long."""

import asyncio
import json
import logging
import sqlite3
from collections.abc import Callable
from os import PathLike
from typing import Any

from blackbox_mcts.errors import CacheError
from blackbox_mcts.runtime.batching import Batcher

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"BBMC")
_PATIENCE = 10  # Seconds to wait while another process writes.
_AT_ONCE = 1024  # Look-ups that come together are answered together, so that their requests can still be merged.

log = logging.getLogger("blackbox_mcts")


class CacheFile:
    """Each reply is one transaction, so several processes may share the file, and a kill damages nothing."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._is_writable = True
        self._work: Batcher[Callable[[], Any], Any] = Batcher(lambda jobs: [job() for job in jobs], size=_AT_ONCE)
        self._last_write: asyncio.Future[None] | None = None

    async def get(self, *keys: str) -> Any:
        """The reply under the first of `keys` that has one."""
        return await self._work.submit(lambda: self._read(keys))

    def put(self, key: str, reply: Any) -> None:
        self._last_write = self._work.submit(lambda: self._write(key, reply))

    async def aclose(self) -> None:
        """With nothing to write it does not wait, so that a deadline holds while the file is locked."""
        closed = self._work.submit(self._close)
        if self._last_write:
            await asyncio.shield(closed)

    def _read(self, keys: tuple[str, ...]) -> Any:
        try:
            run = self._opened().execute
            rows = (run("SELECT reply FROM replies WHERE key = ?", [key]).fetchone() for key in keys)
            return next((json.loads(row[0]) for row in rows if row), None)
        except (sqlite3.Error, json.JSONDecodeError) as error:
            return CacheError(f"cannot use {self._path} as a cache ({error}); pass another file.")
        except CacheError as error:
            return error

    def _write(self, key: str, reply: Any) -> None:
        """The reply is paid for, so failing to keep it must not lose it."""
        try:
            if self._is_writable:
                self._opened().execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", [key, json.dumps(reply)])
        except (sqlite3.Error, CacheError) as error:
            self._is_writable = False
            log.warning("Replies are not being kept in the cache %s (%s).", self._path, error)

    def _close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _opened(self) -> sqlite3.Connection:
        if not self._database:
            self._database = sqlite3.connect(self._path, timeout=_PATIENCE, isolation_level=None)
            try:
                self._adopt(self._database.execute)
            except BaseException:
                self._close()
                raise
        return self._database

    def _adopt(self, run: Callable[[str], sqlite3.Cursor]) -> None:
        """Set up an empty file. Touch nothing that is another program's, or a later release's."""

        def is_empty() -> bool:
            return not run("SELECT 1 FROM sqlite_master").fetchall()

        if is_empty():
            run("BEGIN IMMEDIATE")
            if is_empty():  # Another process may have been quicker.
                run("CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")
                run(f"PRAGMA application_id = {_APPLICATION_ID}")
                run(f"PRAGMA user_version = {FORMAT_VERSION}")
            run("COMMIT")
        owner, version = (run(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if owner != _APPLICATION_ID:
            raise CacheError(f"{self._path} is another program's database; pass a new file as the cache.")
        if version > FORMAT_VERSION:
            raise CacheError(f"the cache {self._path} is from a later release; upgrade, or pass another file.")
