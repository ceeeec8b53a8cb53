"""The optional parts of ADQL that work here, as TAP's capabilities declare them."""

from typing import NamedTuple

VERSIONS = {"2.0": "ivo://ivoa.net/std/ADQL#v2.0", "2.1": "ivo://ivoa.net/std/ADQL#v2.1"}
_TYPE = "ivo://ivoa.net/std/TAPRegExt#features-"
_UGRIZ = "u REAL, g REAL, r REAL, i REAL, z REAL"
_SCORES = (
    ("qsel_prob", "REAL", "The probability that a source is a quasar"),
    ("qsel_zphot", "REAL", "A source's most likely redshift if it is a quasar"),
    ("qsel_flags", "VARCHAR", "Why qsel_prob is not to be trusted, or NULL if it is"),
)
_SCORE_INPUTS = (
    (_UGRIZ, "from the dereddened SDSS magnitudes of a point source, under the default prior"),
    (
        f"{_UGRIZ}, ra DOUBLE PRECISION, dec DOUBLE PRECISION",
        "from observed SDSS PSF magnitudes and an ICRS position in degrees, as vo-qsel classify gives it",
    ),
)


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
        Feature("ivo_healpix_index(hpxOrder INTEGER, p POINT) -> BIGINT", "The same for a point."),
        Feature("STDDEV(x DOUBLE PRECISION) -> DOUBLE PRECISION", "An aggregate: the sample standard deviation."),
        *(
            Feature(f"{name}({inputs}) -> {result}", f"{meaning}, {basis}.")
            for name, result, meaning in _SCORES
            for inputs, basis in _SCORE_INPUTS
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
