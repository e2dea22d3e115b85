"""Features of frozen encoders, kept between runs in the user's cache directory.

Features are biometric data. Each entry is therefore encrypted with a secret that is derived from
the bytes of its images and stored nowhere, so it is unreadable as soon as they are deleted. The
cipher's authentication tag also detects a corrupt entry.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from mmsafas.errors import UserError
from mmsafas.formats.manifest import DOMAIN_METADATA_FILE

LIMIT_VARIABLE = "MMSAFAS_FEATURE_CACHE_GB"
DEFAULT_LIMIT_GB = 10
_LOCK_TIMEOUT_S = 120
_NONCE_BYTES = 12
_EVICTION_ROW_COUNT = 16
_SCHEMA = """
    PRAGMA synchronous = OFF;  -- a torn write is detected when it is read
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, domain BLOB, value BLOB);
    CREATE INDEX IF NOT EXISTS entries_by_domain ON entries (domain);
"""


class Entry(NamedTuple):
    """A ``value`` to cache, with a 32-byte ``secret`` that is derived from its images."""

    secret: bytes
    domain_directory: Path
    value: bytes


class FeatureCache:
    """A size-limited store that processes can share. After an I/O error it acts as empty."""

    def __init__(self) -> None:
        self.path: Path = user_cache_path("mmsafas") / "features" / "encrypted.db"
        self.limit_bytes = _read_limit_bytes()

    def read_values(self, secrets: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """Yield ``(index, value)`` for each ``(index, secret)`` that has an intact entry."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        query = "SELECT CAST(value AS BLOB) FROM entries WHERE key = ? AND value NOT NULL"
        with self._open_transaction() as database:
            for index, secret in secrets:
                for (stored,) in database.execute(query, [_derive_key(secret)]).fetchall():
                    with suppress(InvalidTag, ValueError):
                        nonce, ciphertext = stored[:_NONCE_BYTES], stored[_NONCE_BYTES:]
                        yield index, AESGCM(secret).decrypt(nonce, ciphertext, None)

    def write_entries(self, entries: Iterable[Entry]) -> None:
        """Store ``entries``, and evict the oldest ones that exceed the size limit."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        with self._open_transaction() as database:
            for secret, directory, value in entries if self.limit_bytes else ():
                nonce = os.urandom(_NONCE_BYTES)
                stored = nonce + AESGCM(secret).encrypt(nonce, value, None)
                row = _derive_key(secret), os.fsencode(directory), stored
                database.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", row)
            self._evict_oldest_entries(database)

    def remove_orphans(self, data_root: Path) -> None:
        """Delete the entries of each domain that is gone, unless it moved to ``data_root``."""
        with suppress(OSError):
            for unencrypted in self.path.parent.glob("*.sqlite*"):  # of mmsafas 0.1
                unencrypted.unlink(missing_ok=True)
        with self._open_transaction() as database:
            query = "SELECT DISTINCT CAST(domain AS BLOB) FROM entries"
            for (domain,) in database.execute(query).fetchall():
                directory = Path(os.fsdecode(domain or b""))
                if _is_domain(directory):
                    continue
                if _is_domain(moved := data_root / directory.name):
                    update = "UPDATE entries SET domain = ? WHERE domain = ?"
                    database.execute(update, [os.fsencode(moved), domain])
                else:
                    database.execute("DELETE FROM entries WHERE domain = ?", [domain])
            self._evict_oldest_entries(database)

    def _evict_oldest_entries(self, database: sqlite3.Connection) -> None:
        size = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        delete = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY 1 LIMIT ?)"
        while database.execute(size).fetchone()[0] > self.limit_bytes:
            if not database.execute(delete, [_EVICTION_ROW_COUNT]).rowcount:
                break

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that commits on success, and suppress the errors of its use."""
        with self._suppress_errors(), closing(self._open_database()) as database, database:
            yield database

    def _open_database(self) -> sqlite3.Connection:
        """Open the file or, if that fails, an empty database in memory."""
        with self._suppress_errors(), ExitStack() as on_error:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            database = on_error.enter_context(
                closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_S))
            )
            database.executescript(_SCHEMA)
            on_error.pop_all()
            return database
        return sqlite3.connect(":memory:")  # it has no table, so each use is a suppressed error

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError, sqlite3.OperationalError:  # read-only, full or locked
            pass
        except sqlite3.DatabaseError:  # corrupt, so the next use starts a new file
            with suppress(OSError):
                self.path.unlink()


def _derive_key(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()[:16]


def _is_domain(directory: Path) -> bool:
    return os.path.isfile(directory / DOMAIN_METADATA_FILE)  # noqa: PTH113 - never raises


def _read_limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise UserError(f"{LIMIT_VARIABLE} must be a number of gigabytes >= 0, got {text!r}")
