"""A sky model for a declared survey, as docs/new-survey.md makes and uses one, but briefly trained."""

import io
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import speclite.filters
from astropy.table import Table
from click.testing import CliRunner

import vo_qsel
from tests.models.sky_rows import simulated
from tests.surveys.manual import documented
from vo_qsel.cli.main import main
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models import training
from vo_qsel.models.default.prior import DEFAULT_PRIOR
from vo_qsel.models.default.simulation.new_survey import train_sky
from vo_qsel.models.default.simulation.spectra import responses
from vo_qsel.surveys.declaration import survey_named

pytestmark = pytest.mark.filterwarnings("ignore::vo_qsel.QselWarning")

DECLARATION = documented("[rubin]", "new-survey.md")
TRAIN = "vo-qsel train --method sky --survey rubin"
NJY_PER_NMGY = 3631


def command(line):
    return CliRunner().invoke(main, shlex.split(line.removeprefix("vo-qsel ")))


def declare(home, text=DECLARATION):
    (home / "surveys").mkdir(parents=True, exist_ok=True)
    (home / "surveys" / "rubin.toml").write_text(text)


def write_objects():
    """Simulated rows, under the names and in the units of Rubin's Object table."""
    truth, columns = simulated(["rubin", "wise"], (300, 300, 200), (18, 21))
    rng, n_rows = np.random.default_rng(0), len(truth)
    objects = {
        "objectId": np.arange(n_rows),
        "coord_ra": rng.uniform(150, 151, n_rows),
        "coord_dec": rng.uniform(2, 3, n_rows),
        "refExtendedness": (floats(columns["rubin"], "rubin_extendedness") > 0.5).astype(float),
    }
    for band in "ugrizy":
        objects[f"{band}_psfFlux"] = NJY_PER_NMGY * floats(columns["rubin"], f"rubin_{band}_flux")
        objects[f"{band}_psfFluxErr"] = NJY_PER_NMGY * floats(columns["rubin"], f"rubin_{band}_flux_err")
    objects |= {f"{band}mpro": columns["wise"][f"{band}_mag"] for band in ("w1", "w2")}
    pq.write_table(pa.table(objects), "objects.parquet")
    pq.write_table(pa.table(objects | {"class": truth["true_class"]}), "spectra.parquet")


@pytest.fixture(scope="module")
def trained_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rubin")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("VO_QSEL_HOME", str(folder / "home"))
        patch.setenv("VO_QSEL_SURVEYS", str(folder / "home" / "surveys"))
        patch.setattr(training, "train_sky", partial(train_sky, n_draws=8))
        declare(folder / "home")
        result = command(documented("vo-qsel train", "new-survey.md"))
        assert "Use it with --model rubin" in result.output
        write_objects()
    return folder


@pytest.fixture(autouse=True)
def folder(trained_folder, home, tmp_path, monkeypatch):
    shutil.copytree(trained_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(home / "surveys"))


def by_id(table):
    return np.array(table["p_qso"])[np.argsort(np.array(table["objectId"]))]


def test_the_manuals_commands_agree_and_find_the_quasars():
    for line in documented("vo-qsel classify", "new-survey.md").splitlines():
        assert (result := command(line)).exit_code == 0, result.output
    names = {}
    exec(documented("vo_qsel.classify", "new-survey.md"), names)
    p_qso, is_quasar = by_id(names["scored"]), pq.read_table("spectra.parquet")["class"].to_numpy() == "QSO"
    assert np.nanmean(p_qso[is_quasar]) > 0.5 > 0.05 > np.nanmean(p_qso[~is_quasar])
    for table in (pq.read_table("scored.parquet"), vo_qsel.sources("mine")):
        np.testing.assert_allclose(by_id(table), p_qso, rtol=1e-5)
    assert len(vo_qsel.sources("field")) > 0.95 * len(p_qso)
    assert len(vo_qsel.candidates("field")) > 50
    assert "The list is the same as before" in command("select --recipe field --name again").output
    assert command("targets field --budget 5 --z-range 2 4").exit_code == 0
    assert "rubin, and whatever else" in command("models").output
    assert "no real object" in command("models rubin").output
    assert command("models rubin --delete").exit_code == command("targets field --budget 5").exit_code == 0
    assert "has changed since the run" in command("targets field --budget 5 --z-range 2 4").output


def test_it_takes_a_prior_and_a_range_of_redshifts(tmp_path):
    fewer_stars = DEFAULT_PRIOR.read_text().replace("1.79, 1.11, 0.8,", "0.1, 0.1, 0.1,")
    (tmp_path / "prior.toml").write_text(fewer_stars)
    usual = vo_qsel.classify("objects.parquet", "rubin")
    changed = vo_qsel.classify("objects.parquet", "rubin", prior="prior.toml", z_range=(2, 4))
    assert (changed["log_odds_prior"] > usual["log_odds_prior"]).all()
    assert 0 < changed["p_qso_in_z_range"].sum() < changed["p_qso"].sum()
    run = vo_qsel.select(table="objects.parquet", model="rubin", prior="prior.toml", offline=True)
    assert len(vo_qsel.targets(run, budget=5, z_range=(2, 4))) == 5


def test_the_service_selects_with_it():
    app = vo_qsel.create_app(vo_qsel.Settings(offline=True))
    client = app.test_client()
    with Path("objects.parquet").open("rb") as table:
        job = client.post("/select", data={"TABLE": table, "MODEL": "rubin", "PHASE": "RUN"}).location
    while "<uws:phase>COMPLETED" not in (state := client.get(f"{job}?WAIT=30").text):
        assert "<uws:phase>ERROR" not in state, state
    with client.get(f"{job}/results/sources", follow_redirects=True) as response:
        served = Table.read(io.BytesIO(response.data), format="votable")
    app.extensions["vo_qsel"].close()
    np.testing.assert_allclose(by_id(served), by_id(vo_qsel.classify("objects.parquet", "rubin")), rtol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "classify objects.parquet -o scored.csv",
        "select --table objects.parquet --offline",
        "select --all-sky --primary rubin --catalog rubin=objects.parquet --offline",
        "select --table positions.csv --primary rubin --catalog rubin=objects.parquet --offline",
        "evaluate spectra.parquet",
    ],
)
def test_the_plain_model_refuses_the_survey_and_names_the_command(line, tmp_path):
    (tmp_path / "positions.csv").write_text("ra,dec\n150.5,2.5\n")
    result = command(line)
    assert result.exit_code == 1
    assert TRAIN in " ".join(result.output.split())


def test_as_a_mere_counterpart_it_is_said_to_be_unused(tmp_path):
    (tmp_path / "sdss.csv").write_text("ra,dec,u,g,r,i,z\n150.5,2.5,19.2,19.1,18.9,18.7,18.7\n")
    result = command("select --table sdss.csv --with rubin --catalog rubin=objects.parquet --offline")
    assert "do not use Rubin u, g, r, i, z, y" in " ".join(result.output.split())


@pytest.mark.parametrize("per_angstrom", [1, 0.1, 1e-4])
def test_curves_may_be_files_in_any_usual_unit(home, per_angstrom):
    named = responses(list(survey_named("rubin").bands.values()))
    for band in "ugrizy":
        curve = speclite.filters.load_filter(f"lsst2023-{band}")
        table = Table({"wavelength": curve.wavelength * per_angstrom, "throughput": curve.response})
        table.write(home / "surveys" / f"{per_angstrom}-{band}.csv")
    declare(
        home, DECLARATION.replace("lsst2023", str(per_angstrom)).replace('", wavelength', '.csv", wavelength')
    )
    np.testing.assert_allclose(responses(list(survey_named("rubin").bands.values())), named, atol=1e-6)
    with pytest.raises(vo_qsel.QselError, match="train the model again"):
        vo_qsel.classify("objects.parquet", "rubin")


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        (", depth_ab = 24.0", "", "--overwrite", "The band u of Rubin has no depth_ab"),
        ("lsst2023-u", "lsst2023-q", "--overwrite", "neither a file"),
        ("lsst2023-u", "lsst2023-g", "--overwrite", "the same filter"),
        ("", "", "--overwrite --folds 3", "no options but a name and a seed"),
        ("", "", "--overwrite spectra.parquet", "with no labels"),
        ("", "", "", "There is a model named 'rubin' already"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_reason(home, old, new, options, message):
    declare(home, DECLARATION.replace(old, new))
    result = command(f"{TRAIN} {options}")
    assert result.exit_code == 1
    assert message in " ".join(result.output.split())


def test_scoring_does_not_wait_for_speclite_to_load():
    script = (
        "import sys, vo_qsel; vo_qsel.classify('objects.parquet', 'rubin'); print('speclite' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], text=True) == "False\n"
