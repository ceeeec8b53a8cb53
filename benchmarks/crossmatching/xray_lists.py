"""The counterparts of simulated X-ray and radio lists, beside NWAY's. ``probabilities`` runs this."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.table import Table

from benchmarks.harness import SHARED_DATA
from tests.selection.skies import saved, selected
from tests.selection.xray_lists import QUASARS_ALONE, RADIO, XRAY, Truth, is_host, simulated_list, worst_gap
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.io.reading import read_table
from vo_qsel.simulate.sky import scattered, simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store.store import Store
from vo_qsel.surveys.columns.recognise import recognise
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.surveys.repeats import one_for_each_object

N_ROWS, N_LISTS = 1000, 3
NWAY_RADIUS_ARCSEC = 18
GIVEN = {"counterpart_shares": (0.7, 0.1, 0.05), "counterpart_i": (19.5, 1.5)}


def nway_best(folder: Path, rows: pa.Table, truth: Truth, area_deg2: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best probability, and whether that source is right. NWAY is told the true share with a counterpart."""
    tables = {
        "X": {"ID": np.arange(len(rows))}
        | {name.upper(): floats(rows, name) for name in ("ra", "dec", "pos_err")},
        "O": {"ID": np.arange(len(truth.ra)), "RA": truth.ra, "DEC": truth.dec, "MAG": truth.i},
    }
    for name, columns in tables.items():
        hdu = fits.table_to_hdu(Table(columns))
        hdu.name, hdu.header["SKYAREA"] = name, area_deg2
        hdu.writeto(folder / f"{name}.fits", overwrite=True)
    share = np.mean(~np.isnan(floats(rows, "host_x")))
    options = f"--radius {NWAY_RADIUS_ARCSEC} --prior-completeness {share} --mag O:MAG auto --mag-radius 4 --out n.fits"
    shutil.rmtree(folder / "cache", ignore_errors=True)
    command = ["nway.py", "X.fits", ":POS_ERR", "O.fits", "0.1", *options.split()]
    subprocess.run(
        command, cwd=folder, check=True, capture_output=True, env=os.environ | {"MPLBACKEND": "agg"}
    )
    pairs = fits.getdata(folder / "n.fits")
    best = pairs[(pairs["match_flag"] == 1) & (pairs["O_ID"] >= 0)]
    p, ra, dec = np.zeros(len(rows)), *np.full((2, len(rows)), np.nan)
    p[best["X_ID"]] = best["p_any"] * best["p_i"]
    ra[best["X_ID"]], dec[best["X_ID"]] = best["O_RA"], best["O_DEC"]
    return p, is_host(rows, ra, dec)


def simulated_field() -> tuple[pa.Table, Truth, float]:
    """The sky model's own sky, where its ``p_qso`` is calibrated by construction."""
    cone = Cone(150, 20, 2.0)
    sky = simulate_sky(cone, 1, ("sdss",))
    return sky.catalogs["sdss"], Truth.of(sky), cone.area_deg2


def real_field() -> tuple[pa.Table, Truth, float]:
    """Copies of a real SDSS field, with real quasars set among its sources. Its own count as stars and galaxies."""
    rng, cone, n_copies = np.random.default_rng(0), Cone(127.5, 1.5, 14 / 60), 60
    survey, magnitudes = survey_named("sdss"), [f"model_{band}" for band in "ugriz"]
    field = recognise(read_table(SHARED_DATA / "fields/field0830_sdss.vot"), survey=survey).sources
    field = one_for_each_object(field, survey).select(["ra", "dec", *magnitudes, "sdss_type"])
    labelled = read_table(SHARED_DATA / "labelled/sdss_model.parquet")
    quasars = recognise(labelled.filter(np.array(labelled["class"]) == "QSO")).sources.select(magnitudes)
    parts, classes = [], []
    for copy in range(n_copies):
        added = quasars.take(rng.choice(len(quasars), 20))
        places = dict(zip(("ra", "dec"), scattered(cone, len(added), rng), strict=True))
        added = pa.table(places | added.to_pydict() | {"sdss_type": [6] * len(added)}, field.schema)
        both = pa.concat_tables([field, added])
        # Roughly along the Galactic parallel, so that the model expects the same stars.
        dec = floats(both, "dec") + 0.43 * (copy - 30)
        ra = 127.5 - 0.23 * (copy - 30) + (floats(both, "ra") - 127.5) / np.cos(np.radians(dec))
        parts.append(both.set_column(0, "ra", pa.array(ra)).set_column(1, "dec", pa.array(dec)))
        classes += [*np.where(floats(field, "sdss_type") == 3, "GALAXY", "STAR"), *["QSO"] * len(added)]
    rows = pa.concat_tables(parts)
    rows = rows.append_column("sdss_mode", pa.array(np.ones(len(rows), np.int16)))
    i = np.nan_to_num(floats(rows, "model_i"), nan=23)
    return rows, Truth(*ra_dec(rows), np.where(i > 10, i, 23), np.array(classes)), n_copies * cone.area_deg2


def _errors(p: np.ndarray, is_right: np.ndarray, has_one: np.ndarray) -> str:
    return (
        f"best is wrong for {np.mean(~is_right[has_one]):.1%}; of {(p > 0.5).sum():,} above 0.5, "
        f"{(~is_right[p > 0.5]).sum():,} wrong; p_match off by {worst_gap(p, is_right, 200):.3f}"
    )


def _compare(folder: Path, catalog: str, truth: Truth, area_deg2: float, *form: object) -> Iterator[str]:
    lists = [simulated_list(truth, N_ROWS, *form, seed=seed) for seed in range(N_LISTS)]
    kinds = np.concatenate([np.array(each["host_kind"]) for each in lists])
    has_one = kinds != "none"
    yield ", ".join(f"{np.mean(kinds == kind):.0%} {kind}" for kind in np.unique(kinds))
    for name, prior in (("fitted prior", {}), ("given prior", GIVEN)):
        runs = (selected(Store(folder / "store"), {"sdss": catalog}, table=each, **prior) for each in lists)
        rows = pa.concat_tables(run.sources().sort_by("input_row") for run in runs)
        p, p_any = (np.nan_to_num(floats(rows, column)) for column in ("sdss_p_match", "p_any"))
        errors = _errors(p, is_host(rows, *ra_dec(rows)), has_one)
        yield f"  {name}: {errors}, p_any by {worst_gap(p_any, has_one, 200):.3f}"
    p, is_right = np.concatenate([nway_best(folder, each, truth, area_deg2) for each in lists], axis=1)
    yield f"  NWAY: {_errors(p, is_right == 1, has_one)}"


def counterparts() -> None:
    forms = {
        "X-ray": (XRAY, 0.25),
        "X-ray, most blank": (XRAY, 0.7),
        "quasars alone": (QUASARS_ALONE, 0.25),
        "radio": (RADIO, 0.4, (0.5, 2)),
    }
    for field in (simulated_field, real_field):
        rows, truth, area_deg2 = field()
        with tempfile.TemporaryDirectory() as folder:
            catalog = saved(Path(folder), "optical.parquet", rows)
            for name, form in forms.items():
                lines = _compare(Path(folder), catalog, truth, area_deg2, *form)
                print(f"{field.__name__}, {name}: " + "\n".join(lines), flush=True)
