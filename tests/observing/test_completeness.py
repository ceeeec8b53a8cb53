"""A run's selection function, and the report's account of it."""

import html
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import vo_qsel
from benchmarks.observing.completeness import SAMPLES, compare
from tests.selection.skies import saved, selected
from tests.test_docs import blocks
from vo_qsel.cli.main import main
from vo_qsel.errors import InputError, ModelError
from vo_qsel.io.arrow.arrays import floats, side_by_side
from vo_qsel.io.reading import read_table
from vo_qsel.io.table_source import TableInMemory
from vo_qsel.models.registry import delete_model
from vo_qsel.observing.completeness import function as function_module
from vo_qsel.observing.completeness.function import selection_function
from vo_qsel.reports.run_report import run_report
from vo_qsel.selection.request import Cuts
from vo_qsel.sky.regions import Cone

pytestmark = pytest.mark.filterwarnings("ignore::vo_qsel.QselWarning")


@pytest.fixture(autouse=True)
def fewer_quasars(monkeypatch):
    monkeypatch.setattr(function_module, "_N_SIMULATED", 60_000)
    monkeypatch.setattr(function_module, "_N_REDDENED", 3000)


@pytest.fixture(scope="module")
def rows(sky):
    return sky.catalogs["sdss"].filter(floats(sky.catalogs["sdss"], "sdss_mode") == 1)


@pytest.fixture(scope="module")
def quasars(sky, rows):
    redshift = sky.truth_of(rows)["true_z"]
    return rows.append_column("redshift", redshift).filter(redshift.is_valid())


def command(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def report_text(store, run):
    return html.unescape(re.sub(r"<[^>]*>", " ", run_report(store, run)))


def changed(rows, **columns):
    return side_by_side(pa.table(columns), rows)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.bands)
def test_it_is_what_a_run_keeps_of_real_held_out_quasars(sample, store, shared_data):
    for each in compare(sample, store):
        assert each.n_quasars > 500
        assert each.stated == pytest.approx(each.kept, abs=0.07)


def test_it_follows_the_runs_bands_depths_dust_latitude_and_flags(store, rows):
    def overall(table):
        return selection_function(selected(store, {}, table=table)).overall

    usual, n_rows = overall(rows), len(rows)
    errors = {name: 5 * floats(rows, name) for name in rows.schema.names if "_err_" in name}
    assert (
        overall(rows.drop_columns([name for name in rows.schema.names if name.endswith("_u")])) < usual - 0.2
    )
    assert overall(changed(rows, **errors)) < usual - 0.1
    assert overall(changed(rows, extinction_r=np.full(n_rows, 1.5))) < usual - 0.1
    at_the_plane = changed(rows, ra=floats(rows, "ra") % 1 + 100, extinction_r=np.full(n_rows, 0.07))
    assert overall(at_the_plane) < usual - 0.05
    assert overall(changed(rows, sdss_clean=np.arange(n_rows) % 2)) == pytest.approx(usual / 2, abs=0.05)


def test_it_follows_the_runs_surveys_and_cuts(store, catalogs, run):
    usual, with_all = selection_function(run), selection_function(selected(store, catalogs))
    assert with_all.share((2.2, 3.5)) > usual.share((2.2, 3.5)) + 0.1
    assert selection_function(run, min_p=0.9).overall < usual.overall
    assert selection_function(run, keep_extended=True).share((0, 0.8)) > usual.share((0, 0.8))
    assert sum(usual.losses().values()) == pytest.approx(1 - usual.overall)
    assert selection_function(run).table() == usual.table()


def test_quasars_past_the_limit_are_not_counted_as_lost(store, shared_data):
    fields = {name: str(shared_data / "fields" / f"field0830_{name}.vot") for name in ("sdss", "2mass")}
    run = selected(store, fields, Cone(127.5, 1.5, 14 / 60), cuts=Cuts(max_i=19.1))
    # Of such real quasars a run keeps 98%. The function also counts 2% that the catalogue misses.
    assert int(re.search(r"(\d+)% at z = 0.8 to 2.2", report_text(store, run))[1]) >= 98 - 7


def test_the_report_of_a_griz_table_is_of_griz(store, shared_data):
    table = read_table(shared_data.parent / "faults" / "inputs" / "science" / "griz_quasars.csv")
    run = store.run(vo_qsel.select(table=table, survey="sdss", offline=True).meta["run"])
    *_, n_bright, n_kept = run.summary.counts.values()
    stated = int(re.search(r"own rows, it keeps (\d+)%", report_text(store, run))[1]) / 100
    assert stated == pytest.approx(n_kept / n_bright, abs=0.15)


def test_a_trained_model_has_a_function_and_a_report_with_no_warning(store, sky, rows):
    labelled = rows.append_column("class", sky.truth_of(rows)["true_class"])
    model = vo_qsel.train(labelled[:12_000], "knn", name="mine")
    run = selected(store, {}, table=rows, model="mine")
    text = report_text(store, run)
    assert re.search(r"keeps [1-9]\d% of quasars", text)
    assert "class mix of its training rows" in text
    assert "Bovy" not in text

    delete_model("mine")
    assert "can no longer be opened" in report_text(store, run)
    assert len(vo_qsel.completeness(run.name, model=model))
    with pytest.raises(ModelError, match="the one that scored the run"):
        selection_function(run, model="sky")


def test_own_quasars_are_scored_in_the_runs_bands_or_found_by_position(store, rows, quasars):
    griz = rows.drop_columns([name for name in rows.schema.names if name.endswith("_u")])
    run = selected(store, {}, table=griz, cuts=Cuts(min_p=0.2))
    sources = run.sources()
    is_counted = np.isin(sources["sdss_id"], quasars["sdss_id"]) & (floats(sources, "i0") < 21)
    for own in (quasars, quasars.select(["ra", "dec", "redshift"])):
        function = selection_function(run, TableInMemory(own))
        assert function.overall == pytest.approx(sources["is_candidate"].to_numpy()[is_counted].mean())
        assert floats(function.table(), "n_quasars").sum() == is_counted.sum()


def test_what_cannot_be_measured_is_refused_with_a_reason(run, quasars):
    other_bands = pa.table({"redshift": [1.0], **{f"{band}MeanPSFMag": [19.0] for band in "grizy"}})
    for own, reason in [
        (quasars.drop_columns("redshift"), "need redshifts"),
        (quasars[:0], "need redshifts"),
        (quasars.select(["redshift"]), "magnitudes"),
        (other_bands, "none of the run's bands"),
        (changed(quasars, redshift=np.zeros(len(quasars))), "No quasar"),
    ]:
        with pytest.raises(InputError, match=reason):
            selection_function(run, TableInMemory(own))
    with pytest.raises(InputError, match="No quasar"):
        selection_function(run, max_i=5)


def test_the_methods_are_those_of_the_run(store, catalogs):
    run = selected(store, catalogs, cuts=Cuts(min_p=0.7, max_i=20, keep_flagged=True))
    methods = report_text(store, run).split("Methods, for a paper")[1].split("Versions")[0]
    stated = ["simulated sources", "at least 0.7", "i of 20", "SDSS (u, g, r, i, z)", "FIRST", "Gaia proper"]
    assert [words for words in stated if words not in methods] == []
    assert f"is {selection_function(run).overall:.0%} overall" in methods
    assert "flagged" not in methods


def test_the_manuals_examples_run(tmp_path, monkeypatch, rows, quasars):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, "sources.vot", rows)
    saved(tmp_path, "my_quasars.csv", quasars)
    said = [
        command(line.removeprefix("vo-qsel ")) for line in blocks("docs/completeness.md", "sh").splitlines()
    ]
    assert "of your quasars" in said[3]
    cells = read_table(Path("function.fits"))
    assert cells.schema.names[:3] == ["redshift", "i0", "completeness"]
    assert floats(cells, "i0").max() == 20.75
    exec(blocks("docs/completeness.md", "python"), scope := {})
    mean = np.average(floats(cells, "completeness"), weights=floats(cells, "quasars_per_deg2"))
    assert scope["cells"].meta["overall"] == pytest.approx(mean, abs=0.005)
