"""Catalogues too large for memory give the results of small ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import vo_qsel
from tests.scale.layouts import write_folder, write_hats
from tests.scale.skies import assert_same_run, classify_files
from tests.selection.skies import saved, selected
from vo_qsel.errors import QselWarning
from vo_qsel.io.reading import read_table
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.votable.types import votable_type
from vo_qsel.io.writing import write_table
from vo_qsel.models.registry import load_model
from vo_qsel.selection import plan
from vo_qsel.selection.classify import Classification
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.request import Cuts, SelectionRequest
from vo_qsel.sky.regions import AllSky, Cone
from vo_qsel.store import publishing
from vo_qsel.store.parquet_files import SKY_INDEX
from vo_qsel.store.records import LISTING_FILE

LAYOUTS = {
    "folder": write_folder,
    "hats": lambda folder, rows: write_hats(folder, [rows], 700),
    "file": lambda folder, rows: saved(folder.parent, f"{folder.name}.fits", rows),
}


@pytest.fixture
def files(polar_sky, tmp_path):
    return {name: saved(tmp_path, f"{name}.parquet", rows) for name, rows in polar_sky.items()}


@pytest.mark.parametrize(
    ("layout", "region"),
    [("folder", AllSky()), ("hats", AllSky()), ("hats", Cone(0, 89.9, 0.2)), ("file", Cone(0, 89.9, 0.2))],
)
def test_a_run_is_the_same_however_its_catalogues_lie(
    polar_sky, files, tmp_path, store, as_if_large, layout, region
):
    cuts = Cuts(min_p=0.0)  # So many candidates that they, too, are sorted on disk.
    whole = selected(store, files, region, cuts=cuts)
    as_if_large()
    large = {name: str(LAYOUTS[layout](tmp_path / name, rows)) for name, rows in polar_sky.items()}
    tiled = selected(store, large, region, cuts=cuts)
    assert len(tiled.table.files) > len(whole.table.files)
    assert_same_run(tiled, whole)
    order = list(
        zip(-tiled.candidates()["p_qso"].to_numpy(), tiled.candidates()["row_id"].to_pylist(), strict=True)
    )
    assert len(order) > 100
    assert order == sorted(order)
    assert (np.diff(pq.read_table(tiled.folder / LISTING_FILE)[SKY_INDEX]) >= 0).all()
    assert {path.suffix for path in tiled.folder.iterdir()} == {".parquet", ".json"}
    assert (store.home / "cache" / "sorted").exists() == (layout != "hats")


def test_a_few_rows_spread_over_a_large_catalogue_are_matched_a_part_at_a_time(
    polar_sky, files, tmp_path, store, as_if_large, monkeypatch
):
    table = polar_sky["sdss"].select(["ra", "dec"]).slice(0, 60)
    whole = selected(store, files, table=table)
    as_if_large()
    monkeypatch.setattr("vo_qsel.selection.plan.TILE_ROWS", 200)
    tiled = selected(
        store,
        {name: str(write_hats(tmp_path / name, [rows], 700)) for name, rows in polar_sky.items()},
        table=table,
    )
    assert len(tiled.table.files) > 3
    assert_same_run(tiled, whole)


def test_a_sorted_copy_serves_again_until_a_file_changes(polar_sky, tmp_path, store, as_if_large):
    folder = write_folder(tmp_path / "sdss", polar_sky["sdss"])
    as_if_large()

    def count_rows():
        run = selected(store, {"sdss": str(folder)}, Cone(0, 90, 0.05), without_surveys=["2mass"])
        assert "A sorted copy of sdss" in " ".join(run.summary.notes)
        return run.summary.counts["SDSS rows"], len(list((store.home / "cache" / "sorted").iterdir()))

    n_rows, _ = count_rows()
    assert count_rows() == (n_rows, 1)
    (folder / "part0.parquet").unlink()
    assert count_rows() < (n_rows, 0)


@pytest.mark.parametrize("layout", ["folder", "file"])
def test_an_interrupted_classification_goes_on_to_the_same_rows(
    polar_sky, tmp_path, store, as_if_large, monkeypatch, layout
):
    path = LAYOUTS[layout](tmp_path / "sdss", polar_sky["sdss"])
    whole, counts = classify_files(path, store)
    as_if_large()

    def stop_midway(step, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        classify_files(path, store, progress=stop_midway)
    scored, score = [], plan.score_sources
    monkeypatch.setattr(
        plan, "score_sources", lambda rows, *more: scored.append(len(rows)) or score(rows, *more)
    )
    assert classify_files(path, store) == (whole, counts)
    assert 0 < sum(scored) < len(whole) / 2


def test_the_python_functions_take_folders(polar_sky, tmp_path, as_if_large):
    sdss, twomass = (
        write_folder(tmp_path / name, polar_sky[name].slice(0, 900)) for name in ("sdss", "2mass")
    )
    n_pairs = len(vo_qsel.crossmatch(*(polar_sky[name].slice(0, 900) for name in ("sdss", "2mass"))))
    as_if_large()
    assert len(vo_qsel.classify(sdss)) == 900
    (twomass / "README").touch()
    with pytest.warns(QselWarning, match="Not read in 2mass.*README"):
        assert len(vo_qsel.crossmatch(sdss, twomass)) == n_pairs > 0


def test_a_table_of_fluxes_or_of_repeats_is_remarked_on(store):
    rows = {"ra": [10.0, 10.0, 10.0001, 11.0], "dec": [0.0] * 4} | {
        f"psf_{band}": [300.0] * 4 for band in "ugriz"
    }
    notes = " ".join(selected(store, {}, table=pa.table(rows)).summary.notes)
    assert "3 rows lie within 1 arcsec of another" in notes
    assert "4 of 4 rows are flagged, most often as" in notes
    assert "no dust map" in " ".join(
        selected(store, {}, table=pa.table(rows).drop_columns(["ra", "dec"])).summary.notes
    )


@pytest.fixture
def users_table(polar_sky):
    """Only its last rows show that ``remark`` is not ASCII, and that ``ra`` and ``psf_u`` are not ours."""
    rows = polar_sky["sdss"].slice(0, 3000)
    rows = pa.concat_tables([rows, rows.slice(0, 500)])
    values = rows.to_pydict()
    values["ra"][1000:1200] = [None] * 200
    values["ra"][-2], values["psf_u"][-3] = (
        values["ra"][-2] - 360 if values["ra"][-2] > 180 else 999.0,
        -9999.0,
    )
    remarks = [*map(str, range(len(rows) - 1)), "é"]
    return pa.table(values, rows.schema).append_column("remark", [remarks])


@pytest.mark.parametrize("layout", ["folder", "file", "memory"])
def test_a_large_table_gives_the_run_of_a_small_one(users_table, files, tmp_path, store, as_if_large, layout):
    def run_of(name, rows):
        recipe = SelectionRequest(catalogs={"2mass": files["2mass"]}, offline=True)
        if layout == "memory":
            return run_selection(recipe, store, table=rows)
        return run_selection(replace(recipe, table=str(LAYOUTS[layout](tmp_path / name, rows))), store)

    whole = run_of("small", users_table)
    as_if_large()
    tiled = run_of("large", users_table)
    assert len(tiled.table.files) > 3 * len(whole.table.files)
    assert_same_run(tiled, whole)
    assert [field.metadata for field in tiled.table.schema] == [
        field.metadata for field in whole.table.schema
    ]
    in_order = tiled.sources().sort_by("input_row")
    assert in_order["remark"].equals(users_table["remark"])
    assert in_order["psf_u_input"].equals(users_table["psf_u"])
    assert not list(store.home.glob("drafts/*/"))


def test_a_large_table_is_published_as_a_small_one_is(users_table, tmp_path, store, as_if_large, monkeypatch):
    folder = write_folder(tmp_path / "mine", users_table)
    whole = publishing.publish(store, TableFiles(folder), "small", "Mine")
    as_if_large()
    monkeypatch.setattr(publishing, "PART_ROWS", 600)
    parted = publishing.publish(store, TableFiles(folder), "large", "Mine")
    assert len(parted.files) > 3 * len(whole.files)
    assert parted.reader().read_all().equals(whole.reader().read_all())
    assert sorted(parted.reader().read_all()["remark"].to_pylist()) == sorted(
        users_table["remark"].to_pylist()
    )
    assert votable_type(parted.schema.field("remark"))[0] == "unicodeChar"
    assert (np.diff(pq.read_table(list(parted.files))[SKY_INDEX]) >= 0).all()


@pytest.mark.parametrize("ending", ["fits", "vot", "csv"])
def test_a_large_tables_scores_are_written_as_a_small_ones_are(
    users_table, tmp_path, store, as_if_large, ending
):
    """Only the last rows show how wide the text is, and which value is free to stand for a null."""
    counts = pa.array([None, *range(len(users_table) - 2), -32768], pa.int16())
    path = saved(tmp_path, "rows.parquet", users_table.append_column("count", counts))

    def written(name):
        classification = Classification(SelectionRequest(), TableFiles(path), load_model())
        with classification.reader(store) as rows:
            write_table(rows, tmp_path / name)
        return read_table(tmp_path / name)

    whole = written(f"whole.{ending}")
    as_if_large()
    assert written(f"parted.{ending}").equals(whole)
    assert whole["count"].to_pylist() == counts.to_pylist()
    assert whole["remark"][-1].as_py() == "é"
