"""Makes ``stored_by_VERSION.zip`` from simulated rows, with the values that this version gives for them.

Run ``python tests/pinned/make_store.py`` once for each release, and never remake a released one's archive. That of
0.2.0 lacks what `store_since_0_3` adds.
"""

import io
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import inputs
import numpy as np
from astropy.table import Table
from lxml import etree

import vo_qsel
from vo_qsel.models import training

HERE = Path(__file__).resolve().parent
FOLDER = Path("/tmp/vo-qsel-stored")
METHODS = {
    "knn": {},
    "svm": {},
    "ann-7-1": {"n_splits": 2, "n_starts": 2},
    "ann-7-2-1": {"n_splits": 2, "n_starts": 2},
    "oblique-trees": {"n_trees": 3},
    "ensemble": {"n_networks": 1, "n_trees": 15, "epochs": 20},
}
NO_ARCHIVES = HERE.parent / "surveys" / "no_services" / "off.toml"
TRIO = """[trio]
max_i = 22.0
spellings = [{ value = "{band}_trio" }]

[trio.bands]
g = { filter = "lsst2023-g", wavelength_um = 0.481, extinction_per_ebv = 3.237, depth_ab = 24.0 }
r = { filter = "lsst2023-r", wavelength_um = 0.622, extinction_per_ebv = 2.273, depth_ab = 24.0 }
i = { filter = "lsst2023-i", wavelength_um = 0.756, extinction_per_ebv = 1.684, depth_ab = 23.5 }
"""


def write_inputs():
    truth = inputs.objects(120, seed=0)
    tables = inputs.surveys(truth) | {"mine": inputs.own_table(truth), "unseen": inputs.labelled(30, 4)}
    for name in ("sdss", "2mass", "wise", "nvss", "mine", "unseen"):
        tables[name].write(f"{name}.csv")
    Path("prior.toml").write_text(inputs.PRIOR)
    Path("home/surveys").mkdir(parents=True)
    Path("home/surveys/nvss.toml").write_text(inputs.DECLARATION)
    Path("home/surveys/trio.toml").write_text(TRIO)
    shutil.copy(NO_ARCHIVES, "home/surveys")
    return truth


def store_models():
    scores = Table()
    for method, settings in METHODS.items():
        vo_qsel.train(inputs.labelled(150, 3), method, name=method, settings=settings)
        scores[method] = np.round(vo_qsel.classify("unseen.csv", method)["p_qso"].astype(float), 6)
    scores.write("expected/scores.csv")


def store_runs(truth):
    catalogs = {survey: f"{survey}.csv" for survey in ("sdss", "2mass", "nvss")}
    region = vo_qsel.select(
        cone=(180, 30, 0.2), catalogs=catalogs, with_surveys=["nvss"], prior="prior.toml", z_range=(1, 2),
        min_p=0.3, max_i=20.5, offline=True, name="region",
    )  # fmt: skip
    for ending in ("vot", "fits", "parquet"):
        vo_qsel.write(region["row_id", "ra", "dec", "p_qso"], f"region.{ending}")
    vo_qsel.select(table="mine.csv", columns={"psf_z": ""}, keep_flagged=True, offline=True, name="table")
    vo_qsel.select(table=Table.read("unseen.csv"), model="svm", offline=True, name="memory")
    log = inputs.observing_log(truth)
    for night in (log[:20], log[20:]):
        vo_qsel.followup("region", night, labels={"AGN": "QSO"})
        vo_qsel.followup("region")["ra", "spec_class", "spec_z"].write(
            f"expected/followup{len(list(Path('expected').glob('followup*'))) + 1}.csv"
        )
    vo_qsel.publish("nvss.csv", "radio", "Simulated radio sources")


def store_since_0_3(truth):
    """Another primary with fetch cuts and known objects, an X-ray list, and a sky model for a declared survey."""
    rng = np.random.RandomState(5)
    places = inputs.positions(truth, 0.05, rng)
    ps1 = inputs.rounded(places | {f"{band}MeanPSFMag": truth[band] for band in "griz"})
    known = truth[truth["class"] == "QSO"][:8]
    known = {"ra": known["ra"], "dec": known["dec"], "z": known["redshift"], "Type": ["Q"] * 8}
    inputs.rounded(known | {"Name": [f"Q{n}" for n in range(8)]}).write("milliquas.csv")
    vo_qsel.select(
        cone=(180, 30, 0.2), primary="ps1", catalogs={"ps1": ps1, "wise": "wise.csv", "milliquas": "milliquas.csv"},
        fetch_max_i=21, fetch_point_sources=True, z_range=(5, 7.5), min_p=0.1, offline=True, name="ps1",
    )  # fmt: skip

    inputs.rounded(inputs.positions(truth[:30], 2, rng)).write("xray.csv")
    vo_qsel.select(
        table="xray.csv", error_arcsec=2, counterpart_i=(20, 1.5), catalogs={"sdss": "sdss.csv"}, offline=True,
        name="xray",
    )  # fmt: skip

    inputs.rounded(places | {f"{band}_trio": truth[band] for band in "gri"})[:30].write("trio.csv")
    train_sky = training.train_sky
    with patch.object(
        training, "train_sky", lambda *arguments: train_sky(*arguments, 1)
    ):  # The least training.
        vo_qsel.train(method="sky", survey="trio", name="trio")
    # With a prior of its own, the model's scores do not depend on the counts that a later version ships.
    Table(vo_qsel.classify("trio.csv", "trio", prior="prior.toml")["p_qso", "z_phot"]).write(
        "expected/sky.csv"
    )
    vo_qsel.select(table="trio.csv", model="trio", min_p=0, keep_flagged=True, offline=True, name="trio")


def store_verdicts(client):
    """On the page, the best target of "xray" is rejected and the next is kept."""
    first, second = vo_qsel.targets("xray", budget=2, include_known=True)["row_id"]
    for row_id, verdict in ((first, "rejected"), (second, "kept")):
        assert client.post(f"/page/xray/sources/{row_id}/{verdict}").status_code == 200
    Table(vo_qsel.targets("xray", budget=5, include_known=True)[["row_id"]]).write("expected/targets.csv")


def finish(client, job):
    client.post(f"{job}/phase", data={"PHASE": "RUN"})
    phase = "QUEUED"
    while phase in ("QUEUED", "EXECUTING"):
        phase = etree.parse(io.BytesIO(client.get(f"{job}?WAIT=10").data)).findtext("{*}phase")
    return phase


def store_through_service():
    """Verdicts and jobs. Each kind has a finished and a pending job, and all are kept for a century."""
    Path("settings.toml").write_text(
        f'offline = true\n[catalogs]\nsdss = "{FOLDER}/sdss.csv"\n2mass = "{FOLDER}/2mass.csv"\n'
        f'nvss = "{FOLDER}/nvss.csv"\n[limits]\nretention_hours = 876000\n'
    )
    os.environ["VO_QSEL_CONFIG"] = "settings.toml"
    app = vo_qsel.create_app()
    client = app.test_client()
    query = {"QUERY": "SELECT row_id, p_qso FROM runs.region ORDER BY row_id", "MAXREC": 20, "FORMAT": "fits"}
    selection = {
        "BOX": "179.8 180.2 29.8 30.2", "WITH": "nvss", "WITHOUT": "2mass", "MIN_P": 0.2, "MAX_I": 20,
        "KEEP_EXTENDED": "true", "Z_RANGE": "2 3", "COLUMN": "sdss_clean=",
    }  # fmt: skip
    for path, form in (("/tap/async", query), ("/select", selection)):
        for run_id in ("finished", "pending"):
            name = {"NAME": run_id} if path == "/select" else {}
            job = client.post(path, data=form | name | {"RUNID": run_id}).location
            if run_id == "finished":
                assert finish(client, job) == "COMPLETED", client.get(job).text
    for run_id, table, phase in (("uploaded", "mine.csv", "COMPLETED"), ("failed", "nvss.csv", "ERROR")):
        sent = {"TABLE": table, "PRIOR": "prior.toml"}
        files = {part: (io.BytesIO(Path(name).read_bytes()), name) for part, name in sent.items()}
        form = {"NAME": run_id, "RUNID": run_id, "WITHOUT": "sdss,2mass,nvss"}
        job = client.post("/select", data=form | files).location
        assert finish(client, job) == phase, client.get(job).text
    store_verdicts(client)
    app.extensions["vo_qsel"].close()


def main(output):
    os.chdir(FOLDER)
    os.environ["VO_QSEL_HOME"] = str(FOLDER / "home")
    os.environ.pop("VO_QSEL_SURVEYS", None)
    Path("expected").mkdir()
    truth = write_inputs()
    store_models()
    store_runs(truth)
    store_since_0_3(truth)
    store_through_service()
    for run in vo_qsel.runs()["run"]:
        Table(vo_qsel.sources(run, ["row_id", "dec", "p_qso", "is_candidate"])).write(f"expected/{run}.csv")
    for path in Path("home").rglob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for path in sorted(Path().rglob("*")):
            if not path.name.endswith(("-wal", "-shm")):
                archive.write(path)


if __name__ == "__main__":
    FOLDER.mkdir()
    try:
        main(HERE / f"stored_by_{vo_qsel.__version__}.zip")
    finally:
        shutil.rmtree(FOLDER)
