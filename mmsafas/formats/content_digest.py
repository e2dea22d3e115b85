"""A digest of the contents of many files, which rereads only files that may have changed."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path

from mmsafas.utils import atomic

#: The number of files in a cache entry. Batching keeps the cache of a large domain small.
BATCH_SIZE = 256
#: A file that changed this recently could change again within one tick of its timestamps.
MIN_FILE_AGE_NS = 2 * 10**9


def hash_file_contents(directory: Path, names: Sequence[str]) -> str:
    """Return a digest of the bytes and order of the files ``names``; a missing file is empty.

    Digests are cached in the user's cache directory, since ``directory`` may be read-only.
    """
    batches = list(batched(names, BATCH_SIZE, strict=False))
    is_small = len(batches) == 1
    digests = [_hash_batch(directory, names)] if is_small else _hash_with_cache(directory, batches)
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _hash_with_cache(directory: Path, batches: Sequence[Sequence[str]]) -> list[str]:
    from platformdirs import user_cache_path

    name = hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:32]
    cache_path, cache = user_cache_path("mmsafas") / "digests" / f"{name}.json", dict[str, str]()
    with suppress(OSError, ValueError):
        cache = json.loads(cache_path.read_bytes())
    keys = [_hash_file_status(directory, batch) for batch in batches]
    with ThreadPoolExecutor() as pool:
        digests = list(
            pool.map(lambda key, b: cache.get(key) or _hash_batch(directory, b), keys, batches)
        )
    new_cache = {key: digest for key, digest in zip(keys, digests, strict=True) if key}
    if new_cache != cache:
        with suppress(OSError):  # the cache only saves time
            atomic.write_json(cache_path, new_cache)
    return digests


def _hash_file_status(directory: Path, names: Sequence[str]) -> str:
    """Hash the files' sizes and timestamps. Return ``""`` if they could miss a write."""
    stable_before, prefix = time.time_ns() - MIN_FILE_AGE_NS, f"{directory}/"
    try:
        statuses = [os.stat(prefix + name) for name in names]  # noqa: PTH116 - hot loop
    except OSError:
        return ""
    if max(status.st_ctime_ns for status in statuses) > stable_before:
        return ""
    attributes = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
    return hashlib.sha256(repr((names, attributes)).encode()).hexdigest()[:32]


def _hash_batch(directory: Path, names: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        try:
            with open(f"{directory}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 - hot loop
                content = file.read()
        except FileNotFoundError:
            content = b""
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.hexdigest()
