"""A simulated patch of sky, as the declared surveys would catalogue it, with the truth about each object.

Spectra and counts come from the populations that the sky model learnt from. So a simulation tests everything
around the model, and says little of how well the model does on the real sky.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.arrow.metadata import SIMULATED, TableInfo
from vo_qsel.io.column_registry import declared_table
from vo_qsel.io.writing import write_table
from vo_qsel.models.default.evidence import draw_astrometry, draw_radio
from vo_qsel.models.default.prior import CLASSES, STAR, Prior
from vo_qsel.models.default.simulation.catalogues import catalogued
from vo_qsel.models.default.simulation.populations import Objects, joined, shipped_sampler
from vo_qsel.sky import sphere
from vo_qsel.sky.regions import Cone
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.dust import map_ebv
from vo_qsel.surveys.photometry import to_magnitude
from vo_qsel.surveys.survey import Survey

_BRIGHTEST_I = 14.5
_REPEATED_SHARE = 0.3
"""Of SDSS objects, where scans overlap."""
_UNRELATED_PER_DEG2 = {"2mass": 30, "first": 65, "wise": 4000, "gaia": 50}
"""Sources with no optical object behind them, such as radio lobes."""
_FIRST_RMS_MJY = 0.15


@dataclass(frozen=True)
class SimulatedSky:
    truth: pa.Table
    """A row for each object: ``sdss_id``, ``ra``, ``dec``, ``true_class`` and ``true_z``."""
    catalogs: dict[str, pa.Table]

    def write(self, folder: Path, ending: str = ".parquet") -> dict[str, str]:
        """Write each catalogue and the truth, and give the catalogues' paths as a recipe takes them."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in (self.catalogs | {"truth": self.truth}).items():
            write_table(table, folder / f"simulated_{name}{ending}")
        return {name: str(folder / f"simulated_{name}{ending}") for name in self.catalogs}

    def truth_of(self, sources: pa.Table) -> pa.Table:
        """The truth about each of a run's sources."""
        return self.truth.take(sources["sdss_id"].to_numpy() - 1)  # An id of 0 would be read as none.


def simulate_sky(
    cone: Cone, seed: int, surveys: tuple[str, ...] = ("sdss", "2mass", "first"), i_limit: float = 22.0
) -> SimulatedSky:
    rng, prior, declared = np.random.default_rng(seed), Prior.read(), load_surveys()
    bands = tuple(
        band for name in dict.fromkeys(["sdss", *surveys]) for band in declared[name].bands.values()
    )
    counts = rng.poisson(cone.area_deg2 * prior.surface_density(i_limit, cone.ra_deg, cone.dec_deg))
    drawn = joined(
        [
            shipped_sampler(label, bands).draw(n, prior, rng, (_BRIGHTEST_I, i_limit))[0]
            for label, n in enumerate(counts)
        ]
    )
    drawn = drawn.take(rng.permutation(counts.sum()))
    ra, dec = scattered(cone, counts.sum(), rng)
    places, ebv = (
        declared_table({"sdss_id": np.arange(1, len(ra) + 1), "ra": ra, "dec": dec}),
        map_ebv(ra, dec),
    )
    i_mag = to_magnitude(drawn.flux[3], drawn.noise[3])[0]
    true, measured_motions = draw_astrometry(drawn.label == STAR, i_mag + 0.3, rng)
    motions = side_by_side(
        pa.table({f"true_{name}": values for name, values in true.items()}), declared_table(measured_motions)
    )

    catalogs = {}
    for survey in (declared[name] for name in surveys):
        own = drawn.in_bands([bands.index(band) for band in survey.bands.values()])
        measured, is_listed = catalogued(own, survey, ebv, rng) if survey.bands else _radio(own, i_mag, rng)
        catalogs[survey.name] = _catalog(
            survey, side_by_side(places, measured, motions).filter(is_listed), cone, rng
        )
    labels = {
        "true_class": pa.array(CLASSES).take(drawn.label),
        "true_z": pa.array(drawn.redshift.astype(np.float32), from_pandas=True),
    }
    truth = side_by_side(places, pa.table(labels))
    return SimulatedSky(
        _mark_simulated(truth, "truth"),
        {name: _mark_simulated(rows, name) for name, rows in catalogs.items()},
    )


def scattered(
    cone: Cone, n: int, rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Positions spread evenly over a cone."""
    radius_arcsec = 7200 * np.degrees(
        np.arcsin(np.sqrt(rng.random(n)) * np.sin(np.radians(cone.radius_deg / 2)))
    )
    angle = rng.uniform(0, 2 * np.pi, n)
    centre = np.full(n, cone.ra_deg), np.full(n, cone.dec_deg)
    return sphere.offset(*centre, radius_arcsec * np.sin(angle), radius_arcsec * np.cos(angle))


def _mark_simulated(table: pa.Table, name: str) -> pa.Table:
    return table.replace_schema_metadata(
        TableInfo(f"simulated_{name}", SIMULATED, {"simulated": SIMULATED}).metadata
    )


def _radio(
    objects: Objects, i_mag: NDArray[np.floating], rng: np.random.Generator
) -> tuple[pa.Table, NDArray[np.bool_]]:
    peak_mjy = draw_radio(objects.label, i_mag, rng)
    return declared_table({"first_peak": peak_mjy}), ~np.isnan(peak_mjy)


def _catalog(survey: Survey, objects: pa.Table, cone: Cone, rng: np.random.Generator) -> pa.Table:
    rows = np.arange(len(objects))
    n_unrelated = rng.poisson(cone.area_deg2 * _UNRELATED_PER_DEG2.get(survey.name, 0)) if len(rows) else 0
    n_repeats = rng.binomial(len(rows), _REPEATED_SHARE) if survey.name == "sdss" else 0
    seen = objects.take(np.concatenate([rows, rng.choice(rows, n_repeats + n_unrelated)]))

    # Objects are where SDSS saw them, and stars have moved by the time of each other survey.
    years = survey.epoch - load_surveys()["sdss"].epoch
    east, north = (
        floats(seen, f"true_{motion}") * years / 1000 + rng.normal(0, survey.position_error_arcsec, len(seen))
        for motion in ("pmra", "pmdec")
    )
    ra, dec = sphere.offset(*ra_dec(seen), east, north)
    ra[len(seen) - n_unrelated :], dec[len(seen) - n_unrelated :] = scattered(cone, n_unrelated, rng)

    added = {"ra": ra, "dec": dec}
    if survey.name == "sdss":
        added["sdss_mode"] = np.where(np.arange(len(seen)) < len(rows), 1, 2)
    elif survey.name == "first":
        added["first_integrated"] = floats(seen, "first_peak") * rng.lognormal(0.05, 0.1, len(seen))
        added["first_rms"] = np.full(len(seen), _FIRST_RMS_MJY)
    payload = seen.select([field.name for field in survey.payload if field.name in seen.schema.names])
    return side_by_side(declared_table(added), payload).take(rng.permutation(len(seen)))
