"""The optional parts of ADQL that work here, as TAP's capabilities declare them."""

from typing import NamedTuple

VERSIONS = {"2.0": "ivo://ivoa.net/std/ADQL#v2.0", "2.1": "ivo://ivoa.net/std/ADQL#v2.1"}
_TYPE = "ivo://ivoa.net/std/TAPRegExt#features-"
_UGRIZ = "u REAL, g REAL, r REAL, i REAL, z REAL"
_DEREDDENED = "from the dereddened SDSS magnitudes of a point source, under the default prior."
_OBSERVED = "from observed SDSS PSF magnitudes and an ICRS position in degrees, as vo-qsel classify gives it."


class Feature(NamedTuple):
    form: str
    description: str = ""


def _plain(*forms: str) -> list[Feature]:
    return [Feature(form) for form in forms]


FEATURES: dict[str, list[Feature]] = {
    _TYPE + "adqlgeo": _plain(
        "AREA", "BOX", "CENTROID", "CIRCLE", "CONTAINS", "COORD1", "COORD2", "COORDSYS", "DISTANCE",
        "INTERSECTS", "POINT", "POLYGON",
    ),
    _TYPE + "udf": [
        Feature(
            "ivo_healpix_index(hpxOrder INTEGER, long DOUBLE PRECISION, lat DOUBLE PRECISION) -> BIGINT",
            "The nested HEALPix cell of a position in degrees, at an order from 0 to 29.",
        ),
        Feature("ivo_healpix_index(hpxOrder INTEGER, p POINT) -> BIGINT", "The nested HEALPix cell of a point."),
        Feature(f"qsel_prob({_UGRIZ}) -> REAL", f"The probability of a quasar, {_DEREDDENED}"),
        Feature(
            f"qsel_prob({_UGRIZ}, ra DOUBLE PRECISION, dec DOUBLE PRECISION) -> REAL",
            f"The probability of a quasar, {_OBSERVED}",
        ),
        Feature(f"qsel_zphot({_UGRIZ}) -> REAL", f"A quasar's most likely redshift, {_DEREDDENED}"),
        Feature(
            f"qsel_zphot({_UGRIZ}, ra DOUBLE PRECISION, dec DOUBLE PRECISION) -> REAL",
            f"A quasar's most likely redshift, {_OBSERVED}",
        ),
    ],
    _TYPE + "adql-string": _plain("LOWER", "UPPER", "ILIKE"),
    _TYPE + "adql-sets": _plain("UNION", "EXCEPT", "INTERSECT"),
    _TYPE + "adql-common-table": _plain("WITH"),
    _TYPE + "adql-type": _plain("CAST"),
    _TYPE + "adql-conditional": _plain("COALESCE"),
    _TYPE + "adql-unit": _plain("IN_UNIT"),
    _TYPE + "adql-offset": _plain("OFFSET"),
}  # fmt: skip
