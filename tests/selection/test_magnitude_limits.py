"""The limit in i follows the survey's depth."""

import re

import pytest

import vo_qsel
from tests.selection.skies import saved
from tests.selection.test_primaries import FIELD, PLACES, archives, client, command, last_run  # noqa: F401
from tests.surveys.manual import documented
from tests.surveys.native_tables import made_up

# ruff: noqa: F811 - the fixtures are imported


@pytest.mark.parametrize(
    ("survey", "options", "max_i"),
    [("sdss", "", 21), ("legacy", "", 22), ("gaia", "", 20.5), ("legacy", "--max-i 21", 21)],
)
def test_a_table_is_cut_at_the_depth_of_its_own_survey(command, tmp_path, survey, options, max_i):
    table = saved(tmp_path, "t.parquet", made_up(survey, *PLACES))
    assert f"brighter than i = {max_i:g} " in command(f"classify {table} -o scored.csv {options}")
    command(f"select --table {table} --offline --name first {options}")
    command("select --recipe first")
    assert last_run().summary.recipe["cuts"]["max_i"] == max_i


def test_a_faint_quasar_in_a_deep_table_is_a_candidate():
    mags = {"g": 21.8, "r": 21.6, "z": 21.4, "w1": 20.5, "w2": 20.0}
    quasar = {f"flux_{band}": [10 ** (9 - 0.4 * mag)] for band, mag in mags.items()}
    quasar |= {f"flux_ivar_{band}": [5.0 if "w" in band else 400.0] for band in mags}
    assert vo_qsel.classify(quasar)["is_candidate"].tolist() == [True]
    assert vo_qsel.classify(quasar, max_i=21)["is_candidate"].tolist() == [False]


@pytest.mark.parametrize(("depth_ab", "max_i"), [(21, 21), (24, 22.5), (26, 23)])
def test_a_survey_that_declares_no_limit_gets_one_from_its_depth(
    command, tmp_path, monkeypatch, depth_ab, max_i
):
    declaration = re.sub(r"max_i = .*", "", documented("[kids]", "whole-sky.md"))
    known = rf'\g<0> filter = "panstarrs-\1", depth_ab = {depth_ab},'
    (tmp_path / "mine.toml").write_text(re.sub(r"bands\.(\w) = {", known, declaration))
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(tmp_path))
    table = saved(tmp_path, "k.csv", {f"kids_{band}": [19.0] for band in "gri"})
    assert f"brighter than i = {max_i:g} " in command(f"classify {table} -o scored.csv")
