"""Removing what can be fetched or made again."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vo_qsel.store.store import ONE_OFF, Store


def prune(store: Store, older_than_days: float) -> dict[str, int]:
    """The bytes freed, by kind. Safe beside running selections and servers."""
    cutoff = time.time() - 86_400 * older_than_days
    # A table that Python gave a run from memory lies in the cache, and cannot be fetched again.
    inputs = {location for run in store.runs() for location in run.inputs}
    cached = [
        path for path in (store.home / "cache").rglob("*") if path.is_file() and str(path) not in inputs
    ]
    # No query runs for a day, so older query folders were left by a killed server.
    spills = [
        folder
        for folder in store.home.glob("query-*")
        if _changed(folder) < min(cutoff, time.time() - 86_400)
    ]
    return {
        "cached rows": sum(_remove(path) for path in cached if _changed(path) < cutoff)
        + sum(map(_remove, spills)),
        "unfinished runs": _prune_drafts(store, cutoff) + _prune_unlisted(store, cutoff),
    }


def _prune_drafts(store: Store, cutoff: float) -> int:
    freed = 0
    for lock in (store.home / "drafts").glob("*.lock"):
        folder = lock.with_suffix("")
        # A draft that nothing can resume is rubbish as soon as its writer is dead.
        is_rubbish = folder.name.startswith(ONE_OFF) and folder.exists()
        if is_rubbish or max(map(_changed, [lock, folder, *folder.glob("*/")])) < cutoff:
            with suppress(Timeout), FileLock(lock).acquire(blocking=False):
                freed += _remove(folder) + _remove(lock)
    return freed


def _prune_unlisted(store: Store, cutoff: float) -> int:
    """What a writer left if it died between moving a table's folder and listing it, or while deleting one."""
    with store.database.writing():  # While we hold this, no writer is between those two steps.
        unlisted = set((store.home / "tables").glob("*")) - store.listed_folders()
    return sum(_remove(folder) for folder in unlisted if _changed(folder) < cutoff)


def _changed(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _remove(path: Path) -> int:
    freed = 0
    with suppress(FileNotFoundError, PermissionError):
        if path.is_dir():
            freed = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
            shutil.rmtree(path)
        else:
            freed = path.stat().st_size
            path.unlink()
    return freed
