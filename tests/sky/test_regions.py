import gzip
import json

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from mocpy import MOC, STMOC

from tests.sky.skies import centres, distances_arcsec, scattered, seeds, stepped
from vo_qsel.errors import InputError, LimitError
from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.regions import AllSky, Box, Cone, Moc, Patches, region_from_dict
from vo_qsel.sky.sphere import SKY_DEG2
from vo_qsel.sky.tiles import Tile, tiles


@st.composite
def regions_and_positions(draw):
    """A region of any kind and size, and positions in and around it."""
    (ra, dec), size, rng = draw(centres), 10 ** draw(st.floats(-3, 2.2)), np.random.default_rng(draw(seeds))
    width = min(size * draw(st.floats(0.2, 20)), 179)
    region = {
        "cone": lambda: Cone(ra, dec, size),
        "box": lambda: Box((ra - width) % 360, (ra + width) % 360, max(dec - size, -90), min(dec + size, 90)),
        "moc": lambda: Patches(*scattered(rng, 3, (ra, dec), size), size / 2).to_moc(),
        "patches": lambda: Patches(*scattered(rng, 20, (ra, dec), size), size / 5),
    }[draw(st.sampled_from(["cone", "box", "moc", "patches"]))]()
    return region, size, rng, *scattered(rng, 2000, (ra, dec), 2 * size)


@given(regions_and_positions(), st.floats(0, 1))
def test_ranges_cones_and_margins_miss_nothing(drawn, margin_share):
    region, size, rng, ra, dec = drawn
    inside, margin = region.contains(ra, dec), margin_share * size
    ra, dec = ra[inside], dec[inside]
    assert ranges.holds(region.index_ranges(), healpix.nested_index(ra, dec)).all()
    assert region.bounding_cone().contains(ra, dec).all()
    assert region.to_moc().contains(ra, dec).all()
    outside = stepped(rng, ra, dec, margin * (1 - 1e-9))
    assert region.contains(*outside, margin + 1e-11).all()
    assert ranges.holds(region.index_ranges(margin + 1e-11), healpix.nested_index(*outside)).all()


@given(regions_and_positions())
def test_each_position_is_in_one_tile_and_one_of_its_children(drawn):
    region, size, rng, ra, dec = drawn
    order = ranges.finest_order(region.outline, 12)
    parts = tiles(region, order)
    assert [tile.index for tile in parts] == sorted({tile.index for tile in parts})
    held = [tile.contains(ra, dec) for tile in parts]
    assert (sum(held) == region.contains(ra, dec)).all()
    tile, inside = max(zip(parts, held, strict=True), key=lambda pair: pair[1].sum())
    assert (sum(child.contains(ra, dec) for child in tile.split()) == inside).all()
    assert tile.bounding_cone().contains(ra[inside], dec[inside]).all()
    assert tile.contains(*stepped(rng, ra[inside], dec[inside], size / 10), size / 9.99).all()


@given(centres, st.floats(-4, 2.25), seeds)
def test_cones_and_patches_hold_exactly_what_is_within_the_radius(centre, log_radius, seed):
    radius = 10**log_radius
    ra, dec = scattered(np.random.default_rng(seed), 300, centre, 2 * radius)
    cone = Cone(*centre, radius)
    assert (
        cone.contains(ra, dec) == (distances_arcsec(ra, dec, *np.array([centre]).T)[:, 0] <= radius * 3600)
    ).all()
    near = (distances_arcsec(ra, dec, ra[:40], dec[:40]) <= radius * 900).any(axis=1)
    assert (Patches(ra[:40], dec[:40], radius / 4).contains(ra, dec) == near).all()


def test_a_cone_crosses_the_pole_and_holds_its_edge():
    assert Cone(10, 89.9, 0.3).contains([190, 190, 77], [89.85, 89.7, 90]).tolist() == [True, False, True]
    assert Cone(10, 0.1, 0.2).contains([10, 10], [0.3, -0.1]).all()


@pytest.mark.parametrize("box", [Box(350, 10, -5, 5), Box(-10, 10, -5, 5)])
def test_a_box_runs_east_across_ra_zero_between_parallels(box):
    assert box.contains([350, 0, 360, 10, -3], [-5, 0, 0, 5, 1]).all()
    assert not box.contains([180, 349.99, 10.01, 0], [0, 0, 0, 5.01]).any()
    assert box.area_deg2 == pytest.approx(199.746, abs=1e-3)


@pytest.mark.parametrize(
    "region",
    [
        AllSky(),
        Cone(1, 2, 3),
        Box(0, 360, -90, 90),
        Cone(1, 2, 3).to_moc(),
        Patches([1, np.nan], [2, 3], 1),
        tiles(Cone(1, 2, 3), 3)[0],
    ],
    ids=str,
)
def test_every_kind_survives_json_and_takes_empty_or_missing_positions(region):
    if not isinstance(region, Patches | Tile):  # No recipe holds these.
        assert region_from_dict(json.loads(json.dumps(region.to_dict()))) == region
    assert region.contains([], []).shape == (0,)
    assert not region.contains([np.nan, 1, np.inf, 1], [2, np.nan, 2, 91], 1.0).any()


def test_areas_count_overlaps_once_and_tiles_add_up():
    disc = Cone(0, 0, 1).area_deg2
    assert Patches([0, 0, 50], [0, 0, 89.5], 1).area_deg2 == pytest.approx(2 * disc, rel=0.005)
    assert sum(tile.area_deg2 for tile in tiles(Cone(0, 0, 1), 5)) == pytest.approx(disc, rel=0.005)
    assert Box(0, 360, -90, 90).area_deg2 == pytest.approx(SKY_DEG2) == Cone(0, 0, 180).area_deg2
    assert disc < Cone(0, 0, 1).to_moc().area_deg2 < 1.08 * disc


def test_a_tile_asks_for_no_more_sky_than_it_needs():
    cone = Cone(127.5, 1.5, 0.2333)
    assert tiles(cone, 2)[0].bounding_cone() == cone
    assert max(tile.bounding_cone().radius_deg for tile in tiles(cone, 9)) < 1.05 * healpix.cell_radius_deg(9)
    assert tiles(Patches([], [], 1), 3) == []
    with pytest.raises(LimitError, match="the limit is 4,194,304"):
        tiles(AllSky(), 12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Cone(1, 91, 1), "Dec is 91, but must be between -90 and 90"),
        (lambda: Cone(np.nan, 1, 1), "RA is nan"),
        (lambda: Cone(1, 1, -1), "radius is -1"),
        (lambda: Box(1, 2, 5, 4), "The order is ra_min, ra_max, dec_min, dec_max"),
        (lambda: Box(7, 7, 0, 1), "For every RA, give 0 and 360"),
        (lambda: Moc([[5, 4]]), "must each rise"),
        (lambda: region_from_dict({"kind": "blob"}), "'blob' is no kind of region"),
        (lambda: region_from_dict({"kind": "cone"}), "cannot be used"),
    ],
)
def test_an_impossible_region_is_refused_with_the_reason(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_moc_files_of_every_form_give_the_same_region(tmp_path):
    moc = MOC.from_string("3/5 7 5/600-610")
    moc.save(tmp_path / "new.fits")
    fits.table_to_hdu(
        Table(
            {"UNIQ": moc.uniq_hpx.astype(np.int32)},
            meta={"PIXTYPE": "HEALPIX", "ORDERING": "NUNIQ", "COORDSYS": "C", "MOCORDER": 5},
        )
    ).writeto(tmp_path / "version1.fits")
    moc.save(tmp_path / "moc.json", format="json")
    moc.save(tmp_path / "moc.txt", format="ascii")
    (tmp_path / "moc.fits.gz").write_bytes(gzip.compress((tmp_path / "new.fits").read_bytes()))
    expected = Moc(moc.to_depth29_ranges)
    (tmp_path / "ours.fits").write_bytes(expected.to_fits())
    assert [Moc.read(path) for path in tmp_path.glob("*.*")] == [expected] * 6
    assert MOC.from_fits(tmp_path / "ours.fits") == moc
    assert expected.area_deg2 == pytest.approx(moc.sky_fraction * SKY_DEG2)


@pytest.mark.parametrize("version", [{}, {"MOCVERS": "2.0", "MOCDIM": "SPACE"}])
def test_a_moc_need_not_state_its_order(tmp_path, version):
    moc = MOC.from_string("3/5 7 5/600-610")
    cards = {"PIXTYPE": "HEALPIX", "ORDERING": "NUNIQ", "COORDSYS": "C"} | version
    Table({"UNIQ": moc.uniq_hpx.astype(np.int32)}, meta=cards).write(tmp_path / "moc.fits")
    assert Moc.read(tmp_path / "moc.fits") == Moc(moc.to_depth29_ranges)


@pytest.mark.parametrize("form", ["fits", "json", "ascii"])
def test_a_space_time_moc_gives_its_sky_at_any_time(tmp_path, form):
    STMOC.from_string("t20/1 s3/5 t20/900 s3/7 5/600").save(str(tmp_path / "moc"), format=form)
    assert Moc.read(tmp_path / "moc") == Moc(MOC.from_string("3/5 7 5/600").to_depth29_ranges)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ra,dec\n1,2\n", "not a spatial MOC"),
        (b"SIMPLE  = T", "not a spatial MOC"),
        (b"3/", "covers no sky"),
        (None, "cannot be opened"),
    ],
)
def test_a_file_that_is_no_moc_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "moc").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Moc.read(tmp_path / "moc")


@pytest.mark.parametrize("centre", [(0.0, 0.0), (45.0, 41.8), (200.0, -89.9)])
@pytest.mark.parametrize("radius", [0.0, 0.004, 0.05, 0.3])
def test_crowded_patches_hold_and_cover_exactly_what_is_within_the_radius(centre, radius):
    rng = np.random.default_rng(1)
    patches = Patches(*scattered(rng, 10_000, centre, 0.3), radius)
    ra, dec = np.hstack([scattered(rng, 500, centre, 0.4 + radius), [patches.ra[::999], patches.dec[::999]]])
    near = distances_arcsec(ra, dec, patches.ra, patches.dec).min(axis=1) <= radius * 3600 + 1e-6
    assert (patches.contains(ra, dec) == near).all()
    assert ranges.holds(patches.index_ranges(), healpix.nested_index(ra[near], dec[near])).all()
