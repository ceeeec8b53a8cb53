"""The sky model's scores, and what training, evaluating and reproducing the papers give."""

import pytest
from threadpoolctl import threadpool_limits

import vo_qsel
from tests.pinned import inputs

SCORES = r"p_qso.*|is_candidate|qsel_flags"
FIGURES = r"[\d.]+ ± *[\d.]+"
SMALL_SETTINGS = {
    "knn": "--set n_neighbors=7",
    "svm": "--set gamma=2 --inputs psf-colours+jhk",
    "ann-7-1": "--set n_splits=2 --set n_starts=2",
    "ann-7-2-1": "--set n_splits=2 --set n_starts=2 --set max_iter=8",
    "oblique-trees": "--set n_trees=3",
}


@pytest.fixture
def one_thread():
    """On a busy machine, the ensemble spends a minute waiting for the threads of BLAS and OpenMP."""
    import sklearn.ensemble  # noqa: F401 - only a library that is loaded can be limited

    with threadpool_limits(1):
        yield


def test_sky_model(pin):
    scored = pin.call("classify", inputs.grid(), z_range=(2.2, 3.5), only="")
    pin.rows(
        scored, ["case", "p_qso", "p_star", "p_galaxy", "p_qso_in_z_range", "qsel_flags", "missing_bands"]
    )
    pin.rows(scored, ["case", "z_phot", "z_phot_lo", "z_phot_hi", "z_phot_2", "i0"])
    terms = ("prior", "optical", "twomass", "wise", "first", "gaia")
    pin.rows(scored, ["case", *(f"log_odds_{term}" for term in terms)])
    scored = pin.call("classify", inputs.grid(), prior="prior.toml", only="")
    pin.rows(scored, ["case", "p_qso", "log_odds_prior"])
    for kind in ("model", "dered_psf", "dered_model"):
        table = inputs.grid()
        table.rename_columns([f"psf_{band}" for band in "ugriz"], [f"{kind}_{band}" for band in "ugriz"])
        pin.call("classify", table, only=r"p_.*|z_phot.*|qsel_flags|i0")


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("method", SMALL_SETTINGS)
def test_train(pin, method):
    pin.command(f"train labelled.csv --method {method} --name mine --seed 1 {SMALL_SETTINGS[method]}")
    pin.command("models mine")
    pin.command("classify unseen.csv --model mine -o scored.parquet", only=SCORES)
    pin.command("evaluate unseen.csv --model mine")


@pytest.mark.usefixtures("one_thread")
def test_train_ensemble(pin):
    """Its networks turn on LAPACK's rounding, so its figures are bounded here. test_stored.py pins a stored one's."""
    settings = "--set n_networks=2 --set n_trees=20 --set epochs=3"
    pin.command(f"train labelled.csv --method ensemble --name mine --seed 1 {settings}", hidden=FIGURES)
    pin.command("models mine", hidden=FIGURES)
    scored = vo_qsel.classify("unseen.csv", "mine")
    assert ((scored["p_qso"] >= 0.5) == (scored["class"] == "QSO")).mean() > 0.9


def test_evaluate(pin):
    pin.command("train labelled.csv --method knn --against STAR --folds 3 --inputs g-r,u-g,r")
    pin.command("models")
    pin.command("models sky")
    pin.command("evaluate unseen.csv --model sky --model knn --min-p 0.3 -o models.html")
    pin.command("evaluate labelled.csv --method knn --method svm --folds 3 --seed 2")
    pin.command("select --table mine.csv --offline --model knn --name mine", status=1)
    pin.command("select --all-sky --offline --catalog sdss=sdss.csv --without 2mass --model knn")
    pin.command("models knn --delete")


def test_reproduce_gao2008(pin):
    pin.command("reproduce gao2008 labelled.csv --svm-rows 100")


def test_reproduce_carballo2004(pin):
    # One network saturates, and the bootstrap of its purities turns on the last bit of its tied scores.
    pin.command(
        "reproduce carballo2004 unseen.csv", hidden=r" ± *[\d.]+(?=(?: +[\d.]+ ± *[\d.]+)* +0\.904\n)"
    )
