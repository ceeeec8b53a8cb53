import socket
import subprocess
from contextlib import ExitStack

import pytest
import pyvo
import requests
from lxml import etree

import vo_qsel
from tests.server.serving import (
    UWS,
    eventually,
    finished,
    message,
    photometry,
    query,
    rows,
    server_process,
    serving,
    state,
)
from vo_qsel.io.formats import FORMATS, format_named
from vo_qsel.io.reading import read_bytes
from vo_qsel.io.writing import encode, write_table
from vo_qsel.models.default.prior import DEFAULT_PRIOR
from vo_qsel.selection.parsing import read_request
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.server.jobs import selection_jobs
from vo_qsel.server.wording import SELECT_PARAMETERS
from vo_qsel.sky.regions import Cone
from vo_qsel.store.store import Store


def select(url, files=None, **parameters):
    response = requests.post(f"{url}/select", parameters | {"PHASE": "RUN"}, files=files)
    assert response.ok, response.text
    return response.url


def table_file():
    return ("folder/mine.fits", b"".join(encode(photometry(), format_named("fits"))))


@pytest.fixture
def stalled_archive():
    """A socket that never answers a selection's request. The connection closes when the process ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        listener.settimeout(100)

        def await_request():
            connection = stack.enter_context(listener.accept()[0])
            connection.settimeout(30)
            return connection

        yield f"http://127.0.0.1:{listener.getsockname()[1]}/tap", await_request


def await_close(connection):
    while connection.recv(65536):
        pass


def test_a_real_field_is_selected_and_served_at_once(home, shared_data):
    catalogs = {name: str(shared_data / f"fields/field0830_{name}.vot") for name in ("sdss", "2mass")}
    with serving(home, catalogs=catalogs) as url:
        job = pyvo.dal.AsyncTAPJob(
            select(url, CONE="08:30:00 +01:30:00 0.2333", NAME="field", MIN_P=0.8)
        ).wait()
        job.raise_if_error()
        with requests.get(job.result_uri) as response:
            candidates = rows(response)
        served = rows(query(url, "SELECT p_qso FROM qsel.candidates WHERE run = 'field' ORDER BY 1 DESC"))
        assert list(candidates["p_qso"]) == list(served["p_qso"])
        assert min(served["p_qso"]) >= 0.8
        assert len(rows(requests.get(f"{job.url}/results/sources"))) == Store().run("field").table.n_rows
        assert (
            etree.fromstring(requests.get(job.url).content).findtext("uws:jobInfo/run", None, UWS) == "field"
        )


def test_an_uploaded_table_is_selected_and_its_upload_removed(home):
    with serving(home) as url:
        job = finished(select(url, {"p": table_file()}, UPLOAD="table,param:p", MIN_P="", MAX_I="18.6"))
        assert (job["error"], job["run"]) == (None, "run1")
        assert len(rows(requests.get(f"{url}/runs/run1/candidates.vot"))) == 2
    assert Store().run("run1").summary.target == "the table mine.fits"
    assert not list(home.glob("jobs/files/*/*"))


def test_a_job_passes_on_the_notes_of_an_empty_run(home, tmp_path):
    write_table(photometry(), tmp_path / "sdss.fits")
    with serving(home, catalogs={"sdss": str(tmp_path / "sdss.fits")}) as url:
        job = finished(select(url, CONE="10 -40 0.1", WITHOUT="2mass"))
        shown = etree.fromstring(requests.get(job["url"]).content).xpath("//note/text()")
    assert shown == job["notes"] == Store().run(job["run"]).summary.notes != []


def test_an_uploaded_moc_is_selected_from_the_catalogue_of_the_server_that_took_it(home, tmp_path):
    write_table(photometry(), tmp_path / "sdss.fits")
    moc = Cone(180, 30, 0.022).to_moc().to_fits()
    with serving(home, catalogs={"sdss": str(tmp_path / "sdss.fits")}) as url:
        path = requests.post(f"{url}/select", {"WITHOUT": "2mass"}, files={"MOC": ("patch.fits", moc)}).url
    with serving(home) as other_url:
        job = finished(requests.post(path.replace(url, other_url), {"PHASE": "RUN"}).url)
    assert job["error"] is None
    run = Store().run(job["run"])
    assert (run.table.n_rows, "patch.fits" in run.summary.target) == (3, True)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "exactly one of CONE"),
        ({"CONE": "1 2 3", "BOX": "1 2 3 4"}, "exactly one of CONE"),
        ({"CONE": "1 2"}, "CONE must be 3 values (RA DEC RADIUS), not '1 2'"),
        ({"BOX": "11 10 0 1"}, "nearly all the way round the sky"),
        ({"CONE": "1 2 3", "MINP": "0.9"}, "no parameter 'MINP'"),
        ({"CONE": "1 2 3", "COLUMN": "ra"}, "as OURS=YOURS"),
        ({"CONE": "1 2 3", "MODEL": "../model.npz"}, "MODEL must name a model that the server has"),
        ({"BOX": "1 2 3 4", "NAME": "ten"}, "already a run named 'ten'"),
        ({"BOX": "1 2 3 4", "NAME": "ten"}, "--overwrite (which only the server's operator can give"),
        ({"BOX": "1 2 3 4", "WITH": "wise", "WITHOUT": "wise"}, "WITHOUT"),
        ({"CONE": "1 2 3", "MIN_P": "high"}, "MIN_P cannot be 'high'"),
        ({"CONE": "1 2 3", "PRIOR": "prior.toml"}, "as a file in the request"),
        *(
            ({"CONE": "1 2 3", name: "x"}, f"no parameter '{name}'")
            for name in ("CATALOG", "OFFLINE", "RECIPE", "OVERWRITE", "SCHEDULER", "ALL_SKY")
        ),
    ],
)
def test_a_mistake_ends_the_job_with_its_reason(url, parameters, expected):
    assert expected in finished(select(url, **parameters))["error"]


def test_an_uploaded_prior_is_used_and_kept_for_as_long_as_a_run_needs_it(home, tmp_path):
    write_table(photometry(), tmp_path / "sdss.fits")
    prior = DEFAULT_PRIOR.read_text().replace("0.51, 0.48]", "5.1, 4.8]")
    asked = {"CONE": "180 30 0.5", "WITHOUT": "2mass"}

    def scores(name):
        return Store().run(name).table.reader(["p_qso"]).read_all()["p_qso"].to_pylist()

    with serving(home, catalogs={"sdss": str(tmp_path / "sdss.fits")}) as url:
        job = finished(select(url, {"PRIOR": ("counts.toml", prior)}, NAME="own", **asked))
        requests.delete(job["url"])
        finished(select(url, NAME="usual", **asked))
        run_selection(read_request({"recipe": "own", "name": "again"}, Store())[0], Store())
        assert scores("again") == scores("own") != scores("usual")
        for reply in (requests.get(f"{url}/runs/own{path}") for path in ("", "/sources.vot", "/report.html")):
            assert reply.ok
            assert job["id"] not in reply.text
        assert "counts.toml" in requests.get(f"{url}/runs/own/sources.vot").text
        for name in ("own", "again"):
            requests.delete(f"{url}/runs/{name}")
        error = finished(select(url, {"PRIOR": ("../bad.toml", "i = 3")}, **asked))["error"]
        assert ".../bad.toml" in error
        assert str(home) not in error
        assert list(home.glob("uploads/*")) == []


def test_the_form_offers_the_parameters_that_it_does_not_lay_out_by_hand(url):
    offered = etree.HTML(requests.get(url).text).xpath("//*[@id='more']//input/@name")
    assert (
        {"PRIOR", "MIN_P", "KEEP_FLAGGED", "Z_RANGE"} <= set(offered) < set(map(str.upper, SELECT_PARAMETERS))
    )


@pytest.mark.filterwarnings("ignore::vo_qsel.QselWarning")
def test_a_rerun_from_the_file_that_was_uploaded_finds_no_change(home, tmp_path):
    name, content = table_file()
    (tmp_path / "mine.fits").write_bytes(content)
    with serving(home) as url:
        job = finished(select(url, {"TABLE": (name, content)}))
    again = vo_qsel.select(recipe=job["run"], table=tmp_path / "mine.fits")
    assert again.meta["changes"] == ["The list is the same as before: 5 candidates."]


def test_a_second_table_is_never_dropped_in_silence(url):
    twice = requests.post(f"{url}/select", files=[("TABLE", table_file())] * 2)
    assert "two files in parts named 'TABLE'" in message(twice)
    assert "exactly one of" in finished(select(url, {"TABLE": table_file(), "table": table_file()}))["error"]


def test_quick_jobs_share_a_process_and_long_or_dead_ones_are_replaced(home, monkeypatch):
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess,
        "Popen",
        lambda *args, **options: processes.append(popen(*args, **options)) or processes[-1],
    )
    monkeypatch.setattr(selection_jobs, "QUICK_S", 1000)

    def n_candidates(**parameters):
        job = finished(select(url, {"TABLE": table_file()}, **parameters))
        return job["run"] and Store().run(job["run"]).summary.n_candidates

    with serving(home) as url:
        requests.get(url)
        assert len(processes) == 1
        assert [n_candidates(MAX_I=18.6), n_candidates(MODEL="absent"), n_candidates()] == [2, None, 5]
        assert len(processes) == 1
        processes[0].kill()
        processes[0].wait()
        monkeypatch.setattr(selection_jobs, "QUICK_S", 0)
        assert n_candidates() == 5
        eventually(lambda: processes[1].poll() is not None)
        requests.get(url)
    assert [process.poll() is not None for process in processes] == [True] * 3


def test_abort_ends_the_selections_process(home, stalled_archive):
    archive, await_request = stalled_archive
    with serving(home, offline=False, catalogs={"sdss": archive}) as url:
        job = select(url, CONE="1 1 0.1", WITHOUT="2mass")
        connection = await_request()
        assert eventually(lambda: state(job)["progress"]).keys() == {
            "step",
            "done",
            "total",
            "notices",
            "columns",
        }
        requests.post(f"{job}/phase", {"PHASE": "ABORT"})
        await_close(connection)
        assert (state(job)["phase"], Store().runs()) == ("ABORTED", [])


def test_the_time_limit_ends_a_selection_and_frees_its_worker(home, stalled_archive):
    with serving(home, offline=False, catalogs={"sdss": stalled_archive[0]}) as url:
        jobs = [select(url, CONE="1 1 0.1", WITHOUT="2mass", EXECUTIONDURATION=1) for _ in range(2)]
        assert [finished(job)["error"] for job in jobs] == [
            "The job was stopped at its time limit of 1 s."
        ] * 2


def test_a_selection_does_not_outlive_a_killed_server(home, stalled_archive):
    archive, await_request = stalled_archive
    with server_process(home, f"--catalog=sdss={archive}", offline=False) as server:
        select(server.url, CONE="1 1 0.1", WITHOUT="2mass")
        connection = await_request()
        server.process.kill()
        await_close(connection)
    assert Store().runs() == []


@pytest.mark.parametrize("ending", [output.endings[0] for output in FORMATS if output.endings])
def test_a_run_can_be_downloaded_in_any_format(url, ending):
    for part, n_rows in [("candidates", 5), ("sources", 10)]:
        response = requests.get(f"{url}/runs/ten/{part}{ending}")
        assert response.headers["Content-Disposition"] == f"attachment; filename=ten_{part}{ending}"
        assert len(read_bytes(response.content, part + ending)) == n_rows


def test_a_download_can_be_tabledata_and_its_mistakes_are_explained(url):
    assert "<TABLEDATA>" in requests.get(f"{url}/runs/ten/candidates.vot?format=votable/td").text
    assert "no parameter 'MINP'" in requests.get(f"{url}/runs/ten/candidates.csv?minp=0.9").text
    assert "Did you mean 'ten'?" in requests.get(f"{url}/runs/tenn/candidates.vot").text
    for name in ("candidates", "targets"):
        assert "Leave .gz off" in requests.get(f"{url}/runs/ten/{name}.csv.gz").text
    assert "Use one of: .vot" in requests.get(f"{url}/runs/ten/candidates.doc").text


def test_a_deleted_run_is_gone_from_every_protocol(home):
    with serving(home) as url:
        job = finished(select(url, {"TABLE": table_file()}, NAME="brief"))
        assert len(rows(requests.get(f"{url}/scs?RA=180&DEC=30&SR=1"))) == 5
        assert requests.delete(f"{url}/runs/brief").status_code == 204
        assert len(rows(requests.get(f"{url}/scs?RA=180&DEC=30&SR=1"))) == 0
        assert "runs.brief" not in requests.get(f"{url}/tap/tables").text
        assert requests.get(f"{url}/runs/brief/sources.vot").status_code == 404
        finished(select(url, {"TABLE": table_file()}, NAME="brief", MAX_I=18.6))
        assert "is now another run's" in message(requests.get(f"{job['url']}/results/result"))
