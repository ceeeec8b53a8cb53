"""FITS headers as dictionaries of text, and where a table's metadata go in them."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from astropy.io import fits
from cachetools import LRUCache, cached

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import FORMAT_VERSION, TableInfo, check_version
from vo_qsel.io.reader_common import Contents, quiet_library

BLOCK_BYTES = 2880
MAX_HEADER_BYTES = 16 << 20

COLUMN_KEYS = {
    "unit": "TUNIT",
    "ucd": "TUCD",
    "description": "TCOMM",
    "utype": "TUTYP",
    "xtype": "TXTYP",
    "frame": "TFRAM",
}
"""Where each part of a `ColumnInfo` goes. All but the last are the keywords that TOPCAT uses."""

VERSION_KEY = "VOQSEL"
"""Marks our own headers, whose text is backslash-escaped, as a header holds nothing but printable ASCII."""

_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4})")
_QUOTED = re.compile(r"(?:[^'=]*=|CONTINUE) *'((?:[^']|'')*?)&?' *(?:/.*)?")
_LAYOUT_KEY = re.compile(
    r"XTENSION|BITPIX|NAXIS\d*|[PG]COUNT|TFIELDS|THEAP|EXT(NAME|VER|LEVEL)|CHECKSUM|DATASUM|LONGSTRN|COMMENT"
    rf"|HISTORY||T[A-Z]{{3,4}}\d+|XT[ _].*|{VERSION_KEY}|DESCRIP|INF[NV]\d+"
)


def header_bytes(values: Mapping[str, Any]) -> bytes:
    """astropy formats each card. Gathering them in its `Header` would take longer than that does."""
    cards = (fits.Card(key, _escape(each) if isinstance(each, str) else each) for key, each in values.items())
    text = "".join(card.image for card in cards) + "END"
    return (text + " " * (-len(text) % BLOCK_BYTES)).encode("ascii")


def _escape(text: str) -> str:
    """Text that every reader gets back whole, which takes escaping more than what is not ASCII.

    Readers drop a last space, and take a last ampersand to mean that another card follows. astropy takes a
    slash after a quote for a comment, and may part a doubled quote when it cuts a long word between cards.
    """
    text = text.encode("unicode_escape").decode("ascii")
    text = re.sub(r"\S{30,}", lambda word: word[0].replace("'", r"\x27"), text)
    return re.sub(r"[ &]$|'(?= */)", lambda found: f"\\x{ord(found[0]):02x}", text)


def read_header(data: Contents, start: int) -> tuple[dict[str, str], int, int]:
    """The header that starts at this byte of a file, where its data start, and where the next header does."""
    file = pa.BufferReader(pa.py_buffer(data)[start : start + MAX_HEADER_BYTES])
    with quiet_library():
        try:
            header = fits.Header.fromfile(file)
        except (OSError, ValueError):
            raise InputError(
                "a FITS header has no END, so it is cut short. Fetch or save it again."
            ) from None
        end = start + file.tell()
        values, data_bytes = _parsed(header, data[start:end])
    return dict(values), end, end + data_bytes


@cached(LRUCache(8), key=lambda header, stored: stored)  # `quiet_library` holds a lock around it.
def _parsed(header: fits.Header, stored: bytes) -> tuple[dict[str, str], int]:
    """The values, and the size of the data. A file is opened several times, and astropy is slow at this."""
    for card in header.cards:
        card.verify("silentfix+ignore")
    values = {card.rawkeyword: _value_text(card) for card in header.cards}
    values["COMMENT"] = "".join(f"{line}\n" for line in header.get("COMMENT", ()))
    if not 0 <= header.get("NAXIS", 0) <= 999 or header.data_size < 0:
        raise InputError("a FITS header gives its data an impossible size, so it is damaged.")
    return unescape(values), header.data_size_padded


def _value_text(card: fits.Card) -> str:
    if "''" in card.image:  # astropy ends a string early where a doubled quote comes before a slash.
        pieces = [_QUOTED.fullmatch(line) for line in re.findall(".{80}", card.image)]
        if all(pieces):
            return "".join(piece[1] for piece in pieces if piece).replace("''", "'").rstrip()
    value = card.rawvalue
    return "FT"[value] if isinstance(value, bool) else "" if isinstance(value, fits.Undefined) else str(value)


def unescape(header: dict[str, str]) -> dict[str, str]:
    """A header's text as it was before we wrote it. That of other programs is left alone."""
    if VERSION_KEY not in header:
        return header
    check_version(header[VERSION_KEY])
    return {
        key: _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), value)
        for key, value in header.items()
    }


def table_cards(table: TableInfo) -> dict[str, int | str]:
    """Provenance goes in pairs of cards, a name and a value, as a keyword has only eight letters."""
    cards: dict[str, int | str] = {"LONGSTRN": "OGIP 1.0", VERSION_KEY: FORMAT_VERSION}
    cards |= {key: text for key, text in [("EXTNAME", table.name), ("DESCRIP", table.description)] if text}
    for number, (name, value) in enumerate(list(table.provenance.items())[:9999], 1):
        cards |= {f"INFN{number}": name, f"INFV{number}": value}
    return cards


def table_info(header: Mapping[str, str]) -> TableInfo:
    """The reverse of `table_cards`. Other keywords are provenance too, since astropy writes ``meta`` so."""
    provenance = {
        key.lower() if len(key) <= 8 and key.isupper() else key: value  # astropy put these in capitals
        for key, value in header.items()
        if not _LAYOUT_KEY.fullmatch(key)
    }
    name = provenance.pop("name", "") or header.get("EXTNAME", "")
    description = provenance.pop("description", "") or header.get("DESCRIP", "")
    provenance |= {
        name: header.get(f"INFV{key[4:]}", "") for key, name in header.items() if key[:4] == "INFN"
    }
    return TableInfo(name, description, provenance)
