"""What a selection of 10 and of 500 deg² asks of the archives, beside the astroquery script that a user would write.

The archives are the tests' imitations, and the sky is simulated: SDSS and 2MASS repeat the real rows of a field at
b = +22.5 at their real density, and the other surveys are random rows at typical densities. It is rich in stars,
which the cuts keep. So in a second sky its point sources with i < 21, and 2MASS with them, are thinned to the counts
of Stripe 82 (Bovy et al. 2011). Name ``rich`` or ``stripe82`` to measure only one.

To be quick, each sky is thinned, with every row limit thinned alike, and the bytes of the rows are multiplied back.

Requests and bytes are counted. The time follows from them: each request takes a second, or SkyServer's 1.1 s, and bytes
come uncompressed at 2 MB/s over one line. We wait on different hosts at once, and the script on one after another.
"""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from astroquery.ipac.irsa import IrsaClass
from astroquery.sdss import SDSS, conf

from benchmarks.harness import SHARED_DATA, VO_QSEL
from tests.surveys.mock_archives import Archives, Imitation, imitated_archives
from tests.surveys.native_tables import made_up, scattered
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.sky.regions import Cone
from vo_qsel.surveys.catalogs import open_catalog
from vo_qsel.surveys.declaration import all_declarations, built_in
from vo_qsel.surveys.repeats import one_for_each_object

CENTRE = 150.0, 20.0
BYTES_PER_S, QUERY_S = 2e6, 1.0
PER_DEG2 = {"wise": 15_000, "gaia": 8_000, "desi": 1_500, "simbad": 250, "milliquas": 40}
FIELD, FIELD_DEG2 = Cone(127.5, 1.5, 0.25), 0.171
CUTS = "--fetch-max-i 21 --fetch-point-sources"
ONLY_2MASS = " ".join(f"--without {survey}" for survey in PER_DEG2)
STARS_PER_DEG2 = {"rich": math.inf, "stripe82": 5_142}
SKYSERVER_ROWS = 500_000


def sky(name: str, radius_deg: float, thinning: int) -> Iterator[tuple[str, pa.Table]]:
    area_deg2, rng = Cone(*CENTRE, radius_deg).area_deg2, np.random.default_rng(0)
    for survey in ("sdss", "2mass"):
        real = open_catalog(survey, str(SHARED_DATA / "fields" / f"field0830_{survey}.vot")).fetch(FIELD)
        real, is_star = one_for_each_object(real, built_in(survey)), np.ones(len(real), bool)
        if survey == "sdss":
            is_star = (floats(real, "sdss_type") == 6) & (floats(real, "model_i") < 21)
            share = STARS_PER_DEG2[name] * FIELD_DEG2 / is_star.sum()
        if share < 1:
            real = real.filter(~is_star | (rng.random(len(real)) < share))
        n = round(len(real) / FIELD_DEG2 * area_deg2 / thinning)
        rows = real.take(rng.integers(len(real), size=n))
        ra, dec = scattered(*CENTRE, radius_deg, n)
        columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {"ra": ra, "dec": dec}
        if survey == "sdss":  # The field has model magnitudes alone.
            columns |= {name.replace("model", "psf"): rows[name] for name in columns if "model" in name}
            columns |= {f"extinction_{band}": np.full(n, 0.0512345, np.float32) for band in "ugriz"}
            columns |= {"sdss_id": 1237652943176138869 + np.arange(n), "sdss_mode": np.ones(n, int)}
        yield survey, pa.table(columns)
    for survey, density in PER_DEG2.items():
        n = round(density * area_deg2 / thinning)
        yield survey, made_up(survey, *scattered(*CENTRE, radius_deg, n, seed=1))


def count_at_full_density(server: Imitation, thinning: int) -> None:
    encode = server.result

    def result(table: pa.Table, trailing: str = "") -> bytes:
        body = encode(table, trailing)
        if table.num_columns > 1 and not server.requests[-1].query.startswith("SELECT TOP 1 "):
            server.n_bytes += (thinning - 1) * (len(body) - len(encode(table[:0])))
        return body

    server.result = result


@contextmanager
def thinned_archives(name: str, radius_deg: float, thinning: int) -> Iterator[Archives]:
    with (
        tempfile.TemporaryDirectory() as folder,
        imitated_archives(Path(folder), pytest.MonkeyPatch()) as archives,
    ):
        for survey, rows in sky(name, radius_deg + 0.6, thinning):
            archives.load(survey, rows)
        limits = (
            f'[[{survey.name}.services]]\nname = "{service.name}"\nmax_rows = {service.max_rows // thinning}\n'
            for survey in all_declarations().values()
            for service in survey.services
        )
        (archives.folder / "thinned.toml").write_text("".join(limits))
        for server in archives.values():
            count_at_full_density(server, thinning)
        yield archives


def select(radius_deg: float, options: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        command = [VO_QSEL, "select", "--cone", *map(str, (*CENTRE, radius_deg)), *options.split()]
        subprocess.run(command, env=os.environ | {"VO_QSEL_HOME": home}, check=True, capture_output=True)


def script(archives: Archives, radius_deg: float, cuts: str) -> None:
    """The same columns, in as few strips as SkyServer's row limit allows. It checks no reply, and takes no margin."""
    sdss, twomass = (built_in(name).services[0].columns for name in ("sdss", "2mass"))
    columns = ",".join(f"{name} AS {role}" for role, name in sdss.items())
    n_strips = math.ceil(1.3 * (12_000 if cuts else 35_000) * math.pi * radius_deg**2 / SKYSERVER_ROWS)
    edges = np.linspace(CENTRE[1] - radius_deg, CENTRE[1] + radius_deg, n_strips + 1)
    irsa = IrsaClass()
    irsa.tap_url = archives["IRSA"].url
    with conf.set_temp("skyserver_baseurl", archives["SkyServer"].url.removesuffix("/dr17")):
        for south, north in pairwise(edges):
            SDSS.query_sql(
                f"SELECT {columns} FROM dbo.fGetNearbyObjEq({CENTRE[0]}, {CENTRE[1]}, {60 * radius_deg}) x "
                "JOIN PhotoPrimary p ON p.objID = x.objID LEFT JOIN SpecObj s ON s.bestObjID = p.objID "
                f"WHERE p.dec >= {south} AND p.dec < {north}{cuts}",
                data_release=17,
                cache=False,
            )
            irsa.query_tap(
                f"SELECT {', '.join(twomass.values())} FROM fp_psc WHERE 1 = CONTAINS(POINT('ICRS', ra, dec), "
                f"CIRCLE('ICRS', {CENTRE[0]}, {CENTRE[1]}, {radius_deg})) AND (dec >= {south} AND dec < {north})"
            )


def measure(archives: Archives, label: str, work: Callable[[], None], hosts_at_once: bool = True) -> None:
    for server in archives.values():
        server.requests.clear()
        server.n_bytes = 0
    work()
    n_bytes = sum(server.n_bytes for server in archives.values())
    waits_s = [
        len(each.requests) * (1.1 if name == "SkyServer" else QUERY_S) for name, each in archives.items()
    ]
    seconds = (max if hosts_at_once else sum)(waits_s) + n_bytes / BYTES_PER_S
    print(
        f"| {label} | {archives.n_requests:,} | {n_bytes / 1e6:,.0f} MB | {seconds / 60:.1f} min |",
        flush=True,
    )


def main() -> None:
    print("| Fetch | Requests | Bytes | Time |\n|---|---|---|---|")
    for name, (area_deg2, thinning) in product(sys.argv[1:] or STARS_PER_DEG2, ((10, 20), (500, 400))):
        radius_deg = round(math.sqrt(area_deg2 / math.pi), 3)
        with thinned_archives(name, radius_deg, thinning) as archives:
            for label, options in (
                ("SDSS and 2MASS", ONLY_2MASS),
                ("SDSS and 2MASS, with the cuts", f"{ONLY_2MASS} {CUTS}"),
                ("all seven defaults", ""),
                ("all seven defaults, with the cuts", CUTS),
            ):
                measure(archives, f"{name}, {area_deg2} deg², {label}", partial(select, radius_deg, options))
            for label, cuts in (
                ("", ""),
                (", with the cuts", " AND p.type = 6 AND p.psfMag_i - p.extinction_i < 21"),
            ):
                work = partial(script, archives, radius_deg, cuts)
                measure(archives, f"{name}, {area_deg2} deg², astroquery, SDSS and 2MASS{label}", work, False)


if __name__ == "__main__":
    main()
