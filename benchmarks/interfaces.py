"""Classifying, matching and selecting through each interface, on small and large awkward tables.

    python -m benchmarks.interfaces [N_ROWS ...]      by default 100, 100000 and 10000000

The skies are clustered, the tables have text columns, and all but the largest are 300 columns wide. The peer is
`tuned_script`: as a process beside the command line, on astropy tables beside Python, and from file to file in a
warm process beside HTTP.
"""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import requests
from astropy.table import Table
from sklearn.ensemble import HistGradientBoostingClassifier

import vo_qsel
from benchmarks import tuned_script
from benchmarks.harness import VO_QSEL, best_seconds, report, run_process
from tests.server.serving import finished, server_process
from vo_qsel.io.writing import write_table
from vo_qsel.simulate.sky import scattered, simulate_sky
from vo_qsel.sky import sphere
from vo_qsel.sky.regions import Cone

SIZES = (100, 100_000, 10_000_000)
LARGE = 1_000_000
"""Past this a table is narrow, is timed twice, and is published beforehand since it is too big to upload."""
CENTRE = (200.0, 40.0)
SOURCES_PER_DEG2 = 10_000
WORKS = ("classify", "xmatch", "select")
QUERIES = {
    "classify": "SELECT s.*, qsel_prob(psfMag_u, psfMag_g, psfMag_r, psfMag_i, psfMag_z, ra, dec) AS p_qso "
    "FROM {sdss} AS s",
    "xmatch": "SELECT s.*, t.* FROM {sdss} AS s JOIN {twomass} AS t "
    "ON DISTANCE(s.ra, s.dec, t.ra, t.dec) < 2. / 3600",
}


@dataclass(frozen=True)
class Case:
    folder: Path
    n_rows: int

    @property
    def cone(self) -> Cone:
        return Cone(*CENTRE, float(np.sqrt(self.n_rows / SOURCES_PER_DEG2 / np.pi)))

    @property
    def files(self) -> dict[str, Path]:
        return {survey: self.folder / f"{survey}.fits" for survey in ("sdss", "2mass")}

    @property
    def catalog_options(self) -> list[str]:
        return [f"--catalog={survey}={path}" for survey, path in self.files.items()]

    def peer_arguments(self, work: str) -> list[str]:
        return [
            work,
            *map(str, (self.folder / "trees.pickle", self.folder / "peer.fits", *self.files.values())),
        ]

    def compare(self, work: str, interface: str, ours: Callable, peer: Callable, note: str = "") -> None:
        # The sides take turns, so that a slow spell of a shared machine falls on both.
        turns = [
            [best_seconds(side, 1) for side in (ours, peer)] for _ in range(2 if self.n_rows > LARGE else 5)
        ]
        ours_s, peer_s = np.min(turns, axis=0)
        report(f"`{work}`, {interface}, {self.n_rows:,} rows", ours_s, "tuned script", peer_s, note)


def clustered_positions(cone: Cone, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A third of the rows lie in clumps like globular clusters, up to 15,000 in each."""
    ra, dec = scattered(cone, n_rows, rng)
    n_clumped = n_rows // 3
    clump = n_clumped + rng.integers(1 + n_clumped // 15_000, size=n_clumped)
    width_arcsec = min(120, 360 * cone.radius_deg)
    ra[:n_clumped], dec[:n_clumped] = sphere.offset(
        ra[clump], dec[clump], *rng.normal(0, width_arcsec, (2, n_clumped))
    )
    order = rng.permutation(n_rows)
    return ra[order], dec[order]


def prepare(case: Case) -> None:
    """Simulated photometry under SkyServer's and IRSA's names, and trees fitted to its true classes."""
    rng, n_rows = np.random.default_rng(7), case.n_rows
    sky = simulate_sky(Cone(*CENTRE, 1.0), seed=7, surveys=("sdss",))
    pool = sky.catalogs["sdss"]
    names = {"sdss_type": "type"} | {f"psf_{band}": f"psfMag_{band}" for band in "ugriz"}
    names |= {f"psf_err_{band}": f"psfMagErr_{band}" for band in "ugriz"}
    photometry = {theirs: pool[ours].to_numpy() for ours, theirs in names.items()}
    trees = HistGradientBoostingClassifier(early_stopping=False).fit(
        tuned_script.features(Table(photometry)), sky.truth_of(pool)["true_class"].to_numpy() == "QSO"
    )
    (case.folder / "trees.pickle").write_bytes(pickle.dumps(trees))

    drawn, ids = rng.integers(len(pool), size=n_rows), pa.array(1237648720000000000 + np.arange(n_rows))
    ra, dec = clustered_positions(case.cone, n_rows, rng)
    sdss = {"objID": ids, "ra": ra, "dec": dec, "mode": np.ones(n_rows, np.int16)}
    sdss |= {name: values[drawn] for name, values in photometry.items()}
    sdss["name"] = pc.binary_join_element_wise("SIM", ids.cast(pa.string()), " ")
    sdss["remark"] = pa.array(["ok", "blended", "near a bright star, see the notes"]).take(drawn % 3)
    for number in range(0 if n_rows > LARGE else 300 - len(sdss)):
        sdss[f"extra{number}"] = rng.random(n_rows, np.float32)
    write_table(pa.table(sdss), case.files["sdss"])

    seen = slice(0, n_rows // 10)
    twomass_ra, twomass_dec = sphere.offset(ra[seen], dec[seen], *rng.normal(0, 0.2, (2, n_rows // 10)))
    twomass = {"designation": sdss["name"][seen], "ra": twomass_ra, "dec": twomass_dec}
    for band, colour in {"j": 1.0, "h": 1.5, "k": 1.7}.items():
        twomass[f"{band}_m"] = np.nan_to_num(sdss["psfMag_z"][seen], nan=18) - colour
    write_table(pa.table(twomass), case.files["2mass"])


def command_line(case: Case) -> None:
    cone, (sdss, twomass) = case.cone, case.files.values()
    arguments = {
        "classify": [sdss],
        "xmatch": [sdss, twomass, "--find=best1"],
        "select": ["--cone", cone.ra_deg, cone.dec_deg, cone.radius_deg, "--offline", *case.catalog_options],
    }
    for work in WORKS:
        ours = [VO_QSEL, work, *arguments[work], "-o", case.folder / "ours.fits"]
        peer = [sys.executable, tuned_script.__file__, *case.peer_arguments(work)]
        case.compare(work, "command line", partial(run_process, ours), partial(run_process, peer))


def python(case: Case) -> None:
    sdss, twomass = (Table.read(path) for path in case.files.values())
    model, cone = pickle.loads((case.folder / "trees.pickle").read_bytes()), case.cone
    calls = {
        "classify": partial(vo_qsel.classify, sdss),
        "xmatch": partial(vo_qsel.crossmatch, sdss, twomass, find="best1"),
        "select": partial(
            vo_qsel.select,
            cone=(cone.ra_deg, cone.dec_deg, cone.radius_deg),
            catalogs={"sdss": sdss, "2mass": twomass},
            offline=True,
        ),
    }
    for work, ours in calls.items():
        case.compare(work, "Python", ours, partial(getattr(tuned_script, work), model, sdss, twomass))


def http(case: Case) -> None:
    uploaded = case.n_rows <= LARGE
    if not uploaded:
        for name, path in zip(("sdss", "twomass"), case.files.values(), strict=True):
            run_process([VO_QSEL, "publish", path, "--name", name])
    with server_process(os.environ["VO_QSEL_HOME"], *case.catalog_options) as server:
        for work in WORKS:
            ours = partial(select_job, server.url, case) if work == "select" else None
            ours = ours or partial(tap_query, server.url, case, QUERIES[work], uploaded)
            note = "" if uploaded or work == "select" else "on published tables"
            case.compare(work, "HTTP", ours, partial(tuned_script.main, *case.peer_arguments(work)), note)


def tap_query(url: str, case: Case, query: str, uploaded: bool) -> None:
    tables = {
        name: path
        for name, path in zip(("sdss", "twomass"), case.files.values(), strict=True)
        if f"{{{name}}}" in query
    }
    schema = "TAP_UPLOAD" if uploaded else "catalogs"
    fields = {"QUERY": query.format_map({name: f"{schema}.{name}" for name in tables}), "FORMAT": "fits"}
    if uploaded:
        fields["UPLOAD"] = ";".join(f"{name},param:{name}" for name in tables)
    files = {name: (path.name, path.read_bytes()) for name, path in tables.items()} if uploaded else None
    download(case, "POST", f"{url}/tap/sync", data=fields, files=files)


def select_job(url: str, case: Case) -> None:
    cone = f"{case.cone.ra_deg} {case.cone.dec_deg} {case.cone.radius_deg}"
    job_url = requests.post(f"{url}/select", {"CONE": cone, "PHASE": "RUN"}, timeout=60).url
    assert (job := finished(job_url))["phase"] == "COMPLETED", job
    download(case, "GET", f"{job_url}/results/result")


def download(case: Case, method: str, url: str, **options: object) -> None:
    headers = {"Accept-Encoding": "identity"}
    with requests.request(method, url, headers=headers, stream=True, timeout=600, **options) as response:
        assert response.ok, response.text
        with (case.folder / "answer").open("wb") as file:
            file.writelines(response.iter_content(2**20))


@contextmanager
def prepared(n_rows: int) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VO_QSEL_HOME"] = f"{scratch}/home"
        prepare(case := Case(Path(scratch), n_rows))
        os.sync()
        yield case


def main() -> None:
    for n_rows in map(int, sys.argv[1:] or SIZES):
        with prepared(n_rows) as case:
            for interface in (command_line, python, http):
                interface(case)


if __name__ == "__main__":
    main()
