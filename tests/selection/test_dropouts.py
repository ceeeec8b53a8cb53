"""A search for distant quasars keeps those that have dropped out of i."""

import html
import re

import numpy as np
import pyarrow as pa
import pytest

import vo_qsel
from tests.selection.test_primaries import FIELD, PLACES, archives, client, command, last_run  # noqa: F401
from tests.surveys.native_tables import made_up
from vo_qsel.io.arrow.arrays import floats

# ruff: noqa: F811 - the fixtures are imported

DROPOUT, NEARER, TOO_FAINT = (23.0, 20.3, 20.4), (21.3, 20.95, 21.0), (23.5, 21.6, 21.6)
DISTANT = f"select {FIELD} --primary ps1 --without 2mass,wise,gaia --min-p 0 --keep-flagged"


@pytest.fixture(autouse=True)
def three_sources(archives):
    """All are past the limit of 21 in i. The first two are within it in z."""
    i, z, y = np.float32([DROPOUT, NEARER, TOO_FAINT]).T
    rows = made_up("ps1", PLACES[0][:3], PLACES[1][:3]).drop_columns(["ps1_g", "ps1_r", "ps1_kron_i"])
    for name, values in {"ps1_i": i, "ps1_z": z, "ps1_y": y}.items():
        rows = rows.set_column(rows.schema.get_field_index(name), rows.field(name), pa.array(values))
    archives.load("ps1", rows)


@pytest.mark.parametrize("fetching", ["", "--fetch-max-i 21"])
def test_a_dropout_meets_the_limit_in_z_and_no_other_source_does(command, fetching):
    assert "than i = 21 (z or y for dropouts)" in command(f"{DISTANT} {fetching} --z-range 5 7.5 --name r")
    assert floats(last_run().candidates(), "ps1_z") == pytest.approx([20.3])
    assert last_run().table.n_rows == (1 if fetching else 3)
    assert "The list is the same as before" in command("select --recipe r")
    assert len(vo_qsel.candidates("r", min_p=1e-30)) == len(vo_qsel.targets("r", budget=5)) == 1
    command(f"{DISTANT} {fetching} --z-range 2 4")
    assert last_run().summary.n_candidates == 0


def test_targets_find_the_dropouts_of_any_run_or_say_that_it_lacks_them(command):
    command(f"{DISTANT} --name whole")
    assert len(vo_qsel.targets("whole", budget=5)) == 0
    assert vo_qsel.targets("whole", budget=5, z_range=(5, 7.5))["ps1_z"].tolist() == pytest.approx([20.3])
    command(f"{DISTANT} --fetch-max-i 21 --name cut")
    assert "lacks most quasars past z = 5.7" in command("targets cut --z-range 5 7.5")


def test_the_pages_query_gives_the_same_list(command, client):
    command(f"{DISTANT} --fetch-max-i 21 --z-range 5 7.5 --name r")
    command(f"{DISTANT} --z-range 5 7.5 --name whole")
    for run in ("r", "whole"):
        condition = re.search(r"\(COALESCE.*?0\.5\)\)", html.unescape(client.get(f"/runs/{run}").text))[0]
        asked = {"LANG": "ADQL", "FORMAT": "csv", "QUERY": f"SELECT ps1_z FROM runs.{run} WHERE {condition}"}
        assert client.post("/tap/sync", data=asked).text.split() == ["ps1_z", "20.3"]


def test_a_list_at_any_redshift_does_not_pass_for_one_of_distant_quasars(command):
    assert "vo-qsel targets r --z-range 5 7.5" in command(f"{DISTANT} --z-range 5 7.5 --name r")
    assert "ranked as quasars at any redshift" in command("targets r")
    assert "any redshift" not in command("targets r --z-range 5 7.5")
