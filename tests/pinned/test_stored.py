"""What each release stored opens and reruns, and its models score the same. ``make_store.py`` says what it holds."""

import io
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from lxml import etree

import vo_qsel
from tests.pinned.transcript import vo_qsel_command

MADE_IN = "/tmp/vo-qsel-stored"
METHODS = ("knn", "svm", "ann-7-1", "ann-7-2-1", "oblique-trees", "ensemble")
RELEASES = ("0.2.0", "0.3.0")

pytestmark = pytest.mark.filterwarnings("ignore::vo_qsel.QselWarning")
since_0_3 = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)


@pytest.fixture(autouse=True, params=RELEASES)
def release(request, home, tmp_path, monkeypatch):
    """Unpack its store as `home`, and point the paths that it holds at the inputs beside it."""
    shutil.unpack_archive(Path(__file__).with_name(f"stored_by_{request.param}.zip"), tmp_path)
    for path in home.rglob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database, database:
            for table, column in database.execute(
                "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
            ).fetchall():
                database.execute(
                    f'UPDATE "{table}" SET "{column}" = replace("{column}", ?1, ?2) WHERE instr("{column}", ?1)',
                    (MADE_IN, tmp_path.as_posix()),
                )
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VO_QSEL_SURVEYS")  # The store's own declarations also turn the archives off.
    return request.param


def assert_holds(table, expected, is_rerun=False):
    """The table has the rows and values that the release wrote into ``expected/``.

    A rerun is scored by today's sky model, so its verdicts need only be mostly the same.
    """
    expected = Table.read(f"expected/{expected}.csv")
    for name in expected.colnames:
        found, wanted = table[name].tolist(), expected[name].tolist()
        if is_rerun and name == "p_qso":
            assert [each is None for each in found] == [each is None for each in wanted]
        elif is_rerun and name == "is_candidate":
            assert np.mean(np.equal(list(map(str, found)), list(map(str, wanted)))) > 0.8
        elif expected[name].dtype.kind == "f":
            assert found == pytest.approx(wanted, abs=2e-5), name
        else:
            assert list(map(str, found)) == list(map(str, wanted)), name


@pytest.mark.parametrize("run", ["region", "table", "memory", "finished"])
def test_a_run_opens_and_reruns(run):
    check_run(run)


@since_0_3
@pytest.mark.parametrize("run", ["ps1", "xray", "trio", "uploaded"])
def test_a_newer_kind_of_run_opens_and_reruns(run):
    check_run(run)


def check_run(run):
    before = vo_qsel.sources(run)
    assert_holds(before, run)
    assert len(vo_qsel.candidates(run)) == before["is_candidate"].sum() > 0
    assert vo_qsel_command("prune --older-than 0")[0] == 0
    upload = "--table mine.csv" if run == "uploaded" else ""  # Of a client's files, only the prior is kept.
    status, printed = vo_qsel_command(f"select --recipe {run} {upload} --name again")
    assert status == 0, printed
    again = vo_qsel.sources("again")
    is_rescored = again.meta["model_version"] != before.meta["model_version"]
    assert not (is_rescored and before.meta["model"] in METHODS)
    changed = set(re.findall(r"The (.*) changed", printed)) - {"software", upload and "table"}
    assert changed == ({"model's version"} if is_rescored else set())
    assert_holds(again, run, is_rerun=True)
    # The run "table" turned its z band off, and 0.2.0 kept that band's error. It had no columns of known objects.
    kept = [name for name in before.colnames if (run, name) != ("table", "psf_err_z")]
    assert [name for name in again.colnames if name in kept or not name.startswith("known_")] == kept
    for line in (f"runs {run}", f"report {run} -o report.html", f"targets {run} -o targets.starlist"):
        assert vo_qsel_command(line)[0] == 0, line


@pytest.mark.parametrize("ending", ["vot", "fits", "parquet"])
def test_a_files_recipe_reruns_with_its_prior_and_declared_survey(ending):
    vo_qsel.delete("region")
    again = vo_qsel.sources(vo_qsel.select(recipe=f"region.{ending}"))
    assert_holds(again, "region", is_rerun=True)
    with_prior, without = (vo_qsel.classify("unseen.csv", prior=prior) for prior in ("prior.toml", None))
    assert again.meta["model_version"] == with_prior.meta["model_version"] != without.meta["model_version"]
    assert again["nvss_flux"].unit == "mJy"
    fluxes = again["nvss_flux"].compressed()
    assert len(fluxes) > 5
    assert np.isin(fluxes, Table.read("nvss.csv")["S1.4"].astype(np.float32)).all()


@since_0_3
def test_a_run_keeps_its_fetch_cuts_and_known_objects():
    with pytest.raises(vo_qsel.QselError, match="fetch_max_i"):
        vo_qsel.candidates("ps1", max_i=22)
    assert set(vo_qsel.sources("ps1")["known_by"].tolist()) == {"milliquas", None}


@since_0_3
def test_the_tables_are_listed_again_if_the_database_is_lost(home):
    runs = vo_qsel.runs()
    (home / "store.sqlite").unlink()
    assert sorted(vo_qsel.runs()["run", "n_candidates"].iterrows()) == sorted(
        runs["run", "n_candidates"].iterrows()
    )
    for run in runs["run"]:
        assert_holds(vo_qsel.sources(run), run)


@since_0_3
def test_a_rejected_candidate_stays_out_of_the_targets():
    targets = vo_qsel.targets("xray", budget=5, include_known=True)
    assert_holds(targets, "targets")
    assert "rejected on the page: 1 source" in " ".join(targets.meta["target_notes"])


@since_0_3
def test_a_sky_model_for_a_declared_survey_scores_the_same():
    scored, expected = (
        vo_qsel.classify("trio.csv", "trio", prior="prior.toml"),
        Table.read("expected/sky.csv"),
    )
    for name in expected.colnames:
        assert np.ptp(expected[name]) > 0
        assert scored[name].tolist() == pytest.approx(expected[name].tolist(), rel=1e-3)


def test_follow_up_opens_and_its_last_load_can_be_undone():
    assert_holds(vo_qsel.followup("region"), "followup2")
    assert_holds(vo_qsel.followup("region", undo=True), "followup1")


@pytest.mark.parametrize("method", METHODS)
def test_a_model_scores_the_same(method):
    expected = Table.read("expected/scores.csv")[method].tolist()
    assert np.ptp(expected) > 0.3
    for model in (method, f"home/models/{method}.qsel"):
        assert vo_qsel.classify("unseen.csv", model)["p_qso"].tolist() == pytest.approx(expected, abs=2e-5)
    status, printed = vo_qsel_command(f"models {method}")
    assert status == 0
    assert "Accuracy" in printed


@pytest.fixture
def client(tmp_path):
    catalogs = {survey: str(tmp_path / f"{survey}.csv") for survey in ("sdss", "2mass", "nvss")}
    app = vo_qsel.create_app(vo_qsel.Settings(offline=True, catalogs=catalogs))
    yield app.test_client()
    app.extensions["vo_qsel"].close()


def body(client, path):
    with client.get(path, follow_redirects=True) as response:
        assert response.status_code == 200, response.text
        return io.BytesIO(response.data)


def listed_jobs(client, path):
    return {
        job.findtext("{*}runId"): f"{path}/{job.get('id')}"
        for job in etree.parse(body(client, path)).getroot()
    }


def completed_jobs(client, path):
    """The addresses of the finished job, and of the pending one once it has been run."""
    jobs = listed_jobs(client, path)
    client.post(f"{jobs['pending']}/phase", data={"PHASE": "RUN"}).close()
    phase = "QUEUED"
    while phase in ("QUEUED", "EXECUTING"):
        phase = etree.parse(body(client, f"{jobs['pending']}?WAIT=10")).findtext("{*}phase")
    assert phase == "COMPLETED"
    return jobs["finished"], jobs["pending"]


def test_query_jobs_keep_their_format_and_row_limit(client):
    expected = Table.read("expected/region.csv")["p_qso"][:20].tolist()
    for job in completed_jobs(client, "/tap/async"):
        result = Table.read(body(client, f"{job}/results/result"), format="fits")
        assert result["p_qso"].tolist() == pytest.approx(expected, abs=2e-5)


def test_selection_jobs_keep_their_options(client):
    results = [
        Table.read(body(client, f"{job}/results/sources"), format="votable")
        for job in completed_jobs(client, "/select")
    ]
    before, again = results
    assert_holds(before, "finished")
    assert_holds(again, "finished", is_rerun=True)
    assert before.colnames == again.colnames
    assert 0.4 < again["p_qso_in_z_range"].sum() / before["p_qso_in_z_range"].sum() < 2.5


@since_0_3
def test_a_failed_job_still_says_why(client):
    job = listed_jobs(client, "/select")["failed"]
    for path in (f"{job}/error", f"/page/job?id={job.rpartition('/')[2]}"):
        assert b"magnitudes" in body(client, path).read()


def test_a_published_table_is_served(client):
    served = Table.read(body(client, "/scs/catalogs.radio?RA=180&DEC=30&SR=1"), format="votable")
    assert sorted(served["NVSS"]) == sorted(Table.read("nvss.csv")["NVSS"])
