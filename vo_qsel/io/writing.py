"""A table out: as a stream of bytes, or into a file that appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from isal import isal_zlib

from vo_qsel.atomic import written_whole
from vo_qsel.errors import InputError
from vo_qsel.io.formats import Format, format_of, is_gzipped
from vo_qsel.io.writer_columns import Source
from vo_qsel.parallel import in_threads


def encode(table: Source, form: Format, *, status: str | None = None) -> Iterator[bytes]:
    """Yield a table's file in pieces of a few megabytes.

    A piece may be a memoryview, which spares a copy.
    ``status`` is TAP's QUERY_STATUS, "OK" or "OVERFLOW"; CSV and TSV have no place for it. VOTable and FITS
    take all of a reader's rows, through a temporary file if they are many, before yielding anything.
    """
    if form.encode is None:
        raise InputError(f"Tables are not written as {form.name}.")
    return form.encode(table, status)


def check_output(path: str | Path, inputs: Iterable[str | Path | None] = ()) -> None:
    """`check_writable`, for a table: its ending must name a format too."""
    format_of(path)
    check_writable(path, inputs)


def check_writable(path: str | Path, inputs: Iterable[str | Path | None] = ()) -> Path:
    """Fail before long work if no file can be put here, or it would spoil an input. Gives the real place."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Make it first.")
    is_read_only = target.exists() and not os.access(target, os.W_OK)
    if is_read_only or not os.access(target.parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: permission denied. Choose another place.")
    for given in (Path(each).expanduser() for each in inputs if each):
        if target.exists() and given.exists() and target.samefile(given):
            raise InputError(f"{path} is also an input, and would be lost. Give the output another name.")
        if given.is_dir() and given.resolve() in target.parents:
            raise InputError(f"{path} would become part of the input {given}. Put the output outside it.")
    return target


def write_table(table: Source, path: str | Path, form: Format | None = None) -> None:
    """Write a table, atomically, in the format that the file's ending names; gzipped if that is ``.gz``."""
    pieces = encode(table, form or format_of(path))
    write_atomically(gzip_stream(pieces) if is_gzipped(path) else pieces, path)


def write_atomically(pieces: Iterable[bytes], path: str | Path) -> None:
    """Write a file. One that is already there stays as it was unless the new one is complete."""
    target = check_writable(path)
    try:
        with written_whole(target) as file:
            list(in_threads(file.write, pieces, threads=1))  # Meanwhile this thread makes the next piece.
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def gzip_stream(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Compress as gzip, a piece at a time. ISA-L is seven times as fast as zlib."""
    packer = isal_zlib.compressobj(level=1, wbits=31)
    yield from map(packer.compress, pieces)
    yield packer.flush()
