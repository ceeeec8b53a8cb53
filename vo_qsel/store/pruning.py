"""Removing what can be fetched or made again."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vo_qsel.store.store import Store


def prune(store: Store, older_than_days: float) -> dict[str, int]:
    """The bytes freed, by kind. Safe beside running selections and servers."""
    cutoff = time.time() - 86_400 * older_than_days
    cached = [path for path in (store.home / "cache").rglob("*") if path.is_file()]
    return {
        "cached rows": sum(_remove(path) for path in cached if _changed(path) < cutoff),
        "unfinished runs": _prune_drafts(store, cutoff),
    }


def _prune_drafts(store: Store, cutoff: float) -> int:
    freed = 0
    for lock in (store.home / "drafts").glob("*.lock"):
        folder = lock.with_suffix("")
        if max(_changed(lock), _changed(folder)) < cutoff:
            with suppress(Timeout), FileLock(lock).acquire(blocking=False):
                freed += _remove(folder) + _remove(lock)
    return freed


def _changed(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _remove(path: Path) -> int:
    freed = 0
    with suppress(FileNotFoundError, PermissionError):
        if path.is_dir():
            freed = sum(file.stat().st_size for file in path.iterdir())
            shutil.rmtree(path)
        else:
            freed = path.stat().st_size
            path.unlink()
    return freed
