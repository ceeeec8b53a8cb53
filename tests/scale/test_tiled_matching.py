"""A match by tiles gives the very table that a match in memory does."""

import numpy as np
import pyarrow as pa
import pytest

import vo_qsel
from tests.scale.layouts import HATS_INDEX, write_folder, write_hats
from tests.scale.skies import assert_same, crowds, match_files
from tests.sky.skies import crossmatch
from vo_qsel.errors import InputError, LimitError
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.writing import write_table
from vo_qsel.matching.xmatch import tiled
from vo_qsel.sky import healpix, sphere


def in_memory(left, right, **options):
    return crossmatch(TableFiles(left).read(), TableFiles(right).read(), **options)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowds")
    return {
        "folders": [
            write_folder(folder / f"plain{n}", crowds(n, unplaced=700), endings=[".parquet"]) for n in (1, 2)
        ],
        "hats": [
            write_hats(folder / f"hats{n}", [crowds(n)], max_rows) for n, max_rows in ((1, 40), (2, 130))
        ],
    }


@pytest.mark.parametrize("layout", ["folders", "hats"])
@pytest.mark.parametrize(
    ("find", "join"),
    [("best", "inner"), ("best", "left"), ("best1", "inner"), ("best2", "left"), ("all", "left")],
)
def test_every_mode_is_exact_at_edges_and_poles(layouts, store, as_if_large, layout, find, join):
    expected, reports = in_memory(*layouts[layout], find=find, join=join), []
    as_if_large()
    found = match_files(
        *layouts[layout], progress=lambda *report: reports.append(report), find=find, join=join
    )
    assert_same(found, expected)
    assert len(found) > 700
    assert max(total for step, _, total in reports if step == "Matching") > 12
    assert not [path for path in (store.home / "drafts").iterdir() if path.is_dir()]


def test_the_unmatched_rows_are_the_same_by_tiles(layouts, as_if_large):
    expected = in_memory(*layouts["folders"], join="unmatched")
    as_if_large()
    assert_same(match_files(*layouts["folders"], join="unmatched"), expected)
    assert set(expected["match_flags"].to_pylist()) == {None, "no_position"}


@pytest.mark.parametrize("motion", [True, False])
@pytest.mark.parametrize(
    ("list_first", "find", "join", "limit_mb", "is_sorted"),
    [
        (True, "best", "left", 0.03, False),
        (True, "best2", "inner", 0.03, False),
        (True, "best", "unmatched", 0.03, False),
        (False, "best", "inner", 0.03, False),
        (False, "all", "inner", 0.03, False),
        (False, "best", "left", 0.03, True),
        (True, "best", "inner", 0.0001, True),
    ],
)
def test_a_short_list_is_matched_without_sorting_the_large_table(
    tmp_path, as_if_large, monkeypatch, list_first, find, join, limit_mb, is_sorted, motion
):
    large = crowds(2, unplaced=50)
    motions = np.random.default_rng(0).normal(0, 100, (2, len(large)))
    epochs = pa.array(np.full(len(large), 2016.0), mask=np.arange(len(large)) % 3 == 0)
    for name, values in {"pmra": motions[0], "pmdec": motions[1], "ref_epoch": epochs}.items():
        large = large.append_column(name, [values])
    write_table(crowds(1, unplaced=50)[:60], tmp_path / "list.csv")
    tables = [tmp_path / "list.csv", write_folder(tmp_path / "large", large, endings=[".parquet"])]
    tables, steps = tables if list_first else tables[::-1], set()
    options = {"find": find, "join": join, "motion": motion, "epoch1" if list_first else "epoch2": 2000.0}
    expected = in_memory(*tables, **options)
    as_if_large()
    monkeypatch.setenv("VO_QSEL_IN_MEMORY_MB", str(limit_mb))
    assert_same(match_files(*tables, progress=lambda step, *_: steps.add(step), **options), expected)
    assert len(expected)
    assert ("Sorting large" in steps) == is_sorted


def test_a_table_in_memory_is_matched_by_tiles_beside_one_on_disk(layouts, as_if_large):
    left, right = layouts["hats"]
    expected = in_memory(left, right)
    rows = TableFiles(left).read()
    as_if_large()
    found = vo_qsel.crossmatch(rows, right)
    assert found["sep_arcsec"].tolist() == expected["sep_arcsec"].to_pylist()
    assert found.meta["pairs"] == str(len(expected))


@pytest.mark.parametrize("radius_arcsec", [0, 30, 3600 * 50])
def test_any_radius_is_exact(tmp_path, as_if_large, radius_arcsec):
    tables = [write_hats(tmp_path / f"hats{n}", [crowds(n, 30, 20 * radius_arcsec**0.5)], 20) for n in (1, 2)]
    expected = in_memory(*tables, radius_arcsec=radius_arcsec)
    as_if_large()
    assert_same(match_files(*tables, radius_arcsec=radius_arcsec), expected)
    assert len(expected)


@pytest.mark.parametrize("n_links", [40, 41])
def test_a_one_to_one_choice_that_hangs_on_a_far_pair_is_followed_there(tmp_path, as_if_large, n_links):
    """Each gap is less than the last, so the pair at the far end, across a face's edge, settles every other."""
    dec = (np.cumsum([0, *np.linspace(1.9, 1.0, n_links)]) - 2.5) / 3600
    chain = pa.table({"ra": np.full(len(dec), 45.0), "dec": dec})
    tables = [write_hats(tmp_path / f"hats{n}", [chain.take(np.arange(n, len(dec), 2))], 100) for n in (0, 1)]
    expected = in_memory(*tables)
    as_if_large()
    assert_same(match_files(*tables), expected)


@pytest.mark.parametrize("epoch2", [1999.0, None])
def test_fast_stars_are_followed_out_of_their_tiles(tmp_path, as_if_large, epoch2):
    then = crowds(1, 150, 200.0).select(["ra", "dec"])
    motions = np.random.default_rng(0).normal(0, 2000, (2, len(then))).astype(np.float32)
    ra, dec = sphere.apply_proper_motion(
        then["ra"].to_numpy(), then["dec"].to_numpy(), *motions, np.full(len(then), 17.0)
    )
    known = np.arange(len(then)) % 9 > 0
    now = {"ra": ra, "dec": dec, "ref_epoch": np.full(len(then), 2016.0)}
    now |= {
        name: pa.array(values, mask=~known) for name, values in zip(("pmra", "pmdec"), motions, strict=True)
    }
    tables = write_hats(tmp_path / "now", [pa.table(now)], 60), write_folder(tmp_path / "then", then)
    expected = in_memory(*tables, epoch2=epoch2)
    as_if_large()
    assert_same(match_files(*tables, epoch2=epoch2), expected)
    assert (len(expected) > 300) == bool(epoch2)


@pytest.mark.parametrize("empty_side", [0, 1])
def test_a_table_with_no_rows_matches_nothing(tmp_path, as_if_large, empty_side):
    tables = [
        write_folder(
            tmp_path / f"t{n}", crowds(n, 5).slice(0, 0 if n == empty_side else None), 2, [".parquet"]
        )
        for n in (0, 1)
    ]
    expected = in_memory(*tables, join="left")
    as_if_large()
    assert_same(match_files(*tables, join="left"), expected)


def test_a_row_that_rounding_put_in_the_next_cell_is_found_and_one_far_off_is_an_error(tmp_path, as_if_large):
    def filed_north(name, dec_deg):
        index = healpix.nested_index([45.0], [1.0])
        return write_hats(tmp_path / name, [pa.table({HATS_INDEX: index, "ra": [45.0], "dec": [dec_deg]})], 9)

    other = write_hats(tmp_path / "other", [pa.table({"ra": [45.0], "dec": [-1 / 3600]})], 9)
    as_if_large()
    assert len(match_files(filed_north("rounded", -1e-9), other)) == 1
    with pytest.raises(
        InputError, match=r"Npix=0.parquet have no position in that file's cell.*dataset folder"
    ):
        match_files(filed_north("damaged", -0.01), other)


def test_hats_matched_by_other_columns_than_its_own_is_sorted_anew(tmp_path, as_if_large):
    one, two = crowds(1, 40), crowds(2, 40)
    tables = (
        write_hats(
            tmp_path / "one", [one.append_column("lon", two["ra"]).append_column("lat", two["dec"])], 30
        ),
        write_hats(tmp_path / "two", [two], 30),
    )
    as_if_large()
    assert len(match_files(*tables, columns1={"ra": "lon", "dec": "lat"}, radius_arcsec=0)) == len(two)


def test_probabilities_are_refused_where_they_could_not_be_exact(layouts, as_if_large):
    assert "p_match" in match_files(*layouts["hats"], error1_arcsec=1.0).schema.names
    with pytest.raises(LimitError, match="a cluster cannot share that work"):
        match_files(*layouts["hats"], "tcp://127.0.0.1:1", probabilities=True)
    as_if_large()
    with pytest.raises(LimitError, match=r"fitted to both tables at once.*VO_QSEL_IN_MEMORY_MB=1\b"):
        match_files(*layouts["hats"], error1_arcsec=1.0)


def test_an_interrupted_match_goes_on_from_its_finished_tiles(layouts, as_if_large, monkeypatch):
    expected, worked, work = in_memory(*layouts["folders"]), [], tiled._Tiling.work
    as_if_large()

    def stop_at_ten(step, done, total):
        if step == "Matching" and done == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        match_files(*layouts["folders"], progress=stop_at_ten)
    monkeypatch.setattr(tiled._Tiling, "work", lambda job, tile: worked.append(tile) or work(job, tile))
    reports = []
    assert_same(match_files(*layouts["folders"], progress=lambda *report: reports.append(report)), expected)
    assert reports[0][0] == "Matching"
    assert 0 < len(worked) <= reports[0][2] - 10
