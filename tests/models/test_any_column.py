"""Models on a user's own columns and on any declared band. The rows are simulated."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

import vo_qsel
from tests.models.samples import labelled_columns, run
from vo_qsel.errors import InputError, ModelError
from vo_qsel.models.own_columns import find_placeholders, own_values, quoted
from vo_qsel.models.trained.inputs import input_values, resolve_inputs
from vo_qsel.models.trained.labels import read_labelled
from vo_qsel.surveys.declaration import declarations_folder

INPUTS = "var amp, log(x-ray FLUX), B-V"


def own_table(n=300, seed=0, **more):
    rng, is_quasar = np.random.default_rng(seed), np.arange(n) % 2 == 0
    return pa.table(
        {
            "ra": rng.uniform(150, 151, n),
            "dec": rng.uniform(2, 3, n),
            "Var Amp": rng.normal(0.2 + 0.2 * is_quasar, 0.04),
            "X-ray flux": rng.normal(5 + 4 * is_quasar, 0.8) * 1e-14,
            "B-V": rng.normal(0.9 - 0.6 * is_quasar, 0.15),
            "class": np.where(is_quasar, "QSO", "STAR"),
            **more,
        }
    )


def accuracy(scored):
    return np.mean((scored["p_qso"] >= 0.5) == (scored["class"] == "QSO"))


def test_a_model_of_own_columns_serves_every_command_without_sdss(tmp_path):
    labelled, unseen = tmp_path / "labelled.csv", tmp_path / "unseen.csv"
    pyarrow.csv.write_csv(own_table(), labelled)
    pyarrow.csv.write_csv(own_table(seed=1), unseen)
    trained = run("train", labelled, "--method", "knn", "--name", "mine", "--inputs", INPUTS)
    assert '"Var Amp", log("X-ray flux"), "B-V"' in trained
    for command in (["classify", unseen, "-o", tmp_path / "out.fits"], ["select", "--table", unseen]):
        said = run(*command, "--model", "mine")
        assert "brighter than" not in said
        assert "rows with no optical magnitude" in said
    sources = vo_qsel.sources("run1")
    assert accuracy(sources) > 0.97
    assert not [name for name in sources.colnames if name.startswith(('"', "psf_", "j_"))]
    assert "flatters" not in run("evaluate", unseen, "--model", "mine", "--method", "svm", "--inputs", INPUTS)
    assert "trained on 300 of these rows" in run("evaluate", labelled, "--model", "mine")
    for limits in ({}, {"i_range": (0, 21)}):
        assert len(vo_qsel.targets("run1", budget=20, include_known=True, **limits)) == 20
    run("report", "run1", "-o", tmp_path / "report.html")
    assert "no optical magnitude or" in (tmp_path / "report.html").read_text()
    run("export", "run1", "-o", tmp_path / "list.vot")
    assert "no survey has" in run("select", "--cone", 150, 2, 0.1, "--model", "mine", fails=True)

    app = vo_qsel.create_app()
    try:
        query = {"LANG": "ADQL", "FORMAT": "csv", "QUERY": 'SELECT "Var Amp", p_qso FROM runs.run1'}
        assert len(app.test_client().get("/tap/sync", query_string=query).text.splitlines()) == 301
        for path in ("/runs/run1", "/page/run1/points", "/page/run1/sources/0"):
            assert app.test_client().get(path).status_code == 200
    finally:
        app.extensions["vo_qsel"].close()


@pytest.mark.parametrize("method", ["knn", "svm", RandomForestClassifier(10)])
def test_a_tiny_flux_counts_beside_a_colour(method):
    table = own_table(noise=np.random.default_rng(5).normal(0, 0.3, 300))
    model = vo_qsel.train(table, method, inputs=["X-ray flux", "noise"])
    assert model.record.scores["accuracy"][0] > 0.93


def test_a_column_is_found_under_another_spelling_or_named_as_missing():
    model, table = vo_qsel.train(own_table(), inputs=INPUTS), own_table(seed=1)
    expected = vo_qsel.classify(table, model)["p_qso"].tolist()
    assert (
        vo_qsel.classify(table.rename_columns({"X-ray flux": "X_RAY_FLUX"}), model)["p_qso"].tolist()
        == expected
    )
    renamed, remedy = table.rename_columns({"X-ray flux": "fx"}), {"x-ray flux": "fx"}
    for call in (vo_qsel.classify, vo_qsel.evaluate):
        with pytest.raises(ModelError, match=r"reads the column 'X-ray flux'.*fx.*columns="):
            call(renamed, model)
    assert vo_qsel.classify(renamed, model, columns=remedy)["p_qso"].tolist() == expected
    assert vo_qsel.evaluate(renamed, model, columns=remedy)["accuracy"][0] > 0.97


def test_placeholders_are_neither_learnt_nor_scored():
    first, second = np.random.default_rng(0).normal(20, 1, (2, 300))
    first[:7] = -9999
    model = vo_qsel.train(own_table(first=first, second=second), inputs="first-second,B-V")
    assert 'In "first", -9999 is taken to mean no value (7 rows).' in model.record.notes
    assert sum(model.record.class_counts.values()) == 293
    first[7] = second[7] = 99.99
    scored = vo_qsel.classify(own_table(first=first.astype("f4"), second=second.astype("f4")), model)
    assert scored["p_qso"].mask.tolist() == [True] * 8 + [False] * 292
    assert set(scored["qsel_flags"][:8]) == {"missing_input"}


@pytest.mark.parametrize(
    ("measured", "added", "is_placeholder"),
    [
        (np.linspace(15, 25, 50), 99, True),
        (np.linspace(15, 25, 50), 0, True),
        (np.linspace(0, 5e4, 50), -999, True),
        (np.linspace(0.1, 3, 50), -1, True),
        (np.linspace(-1, 1, 50), -1e30, True),
        (np.array([0, 1]), -9999, True),
        (np.arange(200), 99, False),
        (np.linspace(1e-15, 1e-13, 50), 0, False),
        (np.linspace(-500, 500, 50), -99, False),
        (np.array([0, 1]), -1, False),
    ],
)
def test_a_placeholder_is_told_from_a_measurement(measured, added, is_placeholder):
    values = np.append(measured, [added] * 3).astype(float)
    read = own_values(pa.chunked_array([values]), find_placeholders(values))
    assert np.isnan(read).tolist() == [False] * len(measured) + [is_placeholder] * 3


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("B-V - var amp", '"B-V"-"Var Amp"'),
        ("LOG10(X-ray flux/Var Amp)", 'log("X-ray flux"/"Var Amp")'),
        ("log(x-ray flux)-r", 'log("X-ray flux")-psf_r'),
        ("g-r", "psf_g-psf_r"),
        ('"g-r"', '"g-r"'),
        ("sdss_g-twomass_j", "psf_g-j_mag"),
    ],
)
def test_an_input_is_read_by_the_names_that_the_table_has(typed, stored):
    table = own_table(**{"g-r": np.ones(300)}, **labelled_columns())
    assert resolve_inputs(typed, read_labelled(table).sources) == (stored,)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("var ampl", "not an input.*Var Amp"),
        ("class", "Labels and redshifts"),
        ("spec_z", "Labels and redshifts"),
        ("remark", "holds no single numbers"),
        ("B-V-Var Amp", "could be"),
        ("ps1_g,B-V", "has no ps1_g"),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    ones = np.ones(300)
    table = own_table(remark=["faint"] * 300, spec_z=ones, B=ones, **{"V-Var Amp": ones})
    with pytest.raises(InputError, match=message):
        vo_qsel.train(table, inputs=inputs)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text('ab -/,"()log', min_size=1, max_size=6), min_size=2, max_size=2, unique=True))
def test_any_name_can_be_given_in_quotes(names):
    one, other = map(quoted, names)
    sources = pa.table({one: [100.0], other: [10.0]})
    inputs = resolve_inputs(f"{one}-{other},log({one}/{other}),log({one})-{other}", sources)
    assert input_values(inputs, sources).tolist() == [[90, 1, -8]]


def test_a_band_that_is_published_as_a_flux_is_a_magnitude():
    sources = pa.table({"legacy_g_flux": [10.0, -1.0], "legacy_r_flux": [100.0, 1.0], "gaia_g": [18.0, 19.0]})
    inputs = resolve_inputs("g-r,legacy_r,legacy_g_flux", sources)
    assert inputs == ("legacy_g-legacy_r", "legacy_r", "legacy_g_flux")
    np.testing.assert_allclose(
        input_values(inputs, sources), [[2.5, 17.5, 10], [np.nan, 22.5, -1]], atol=1e-5
    )


@pytest.mark.filterwarnings("ignore::vo_qsel.errors.QselWarning")
def test_the_bands_of_a_users_survey_are_inputs(tmp_path, monkeypatch):
    folder = shutil.copytree(
        declarations_folder(), tmp_path / "surveys"
    )  # These keep the archives turned off.
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(folder))
    (folder / "mine.toml").write_text("[mine.bands]\nnuv = {}\nfuv = {}\n")
    table = own_table(mine_nuv=np.full(300, 20.0), mine_fuv=20 + own_table()["B-V"].to_numpy())
    model = vo_qsel.train(table, inputs="fuv-nuv")
    assert (model.record.inputs, model.surveys) == (["mine_fuv-mine_nuv"], ("mine",))
    assert accuracy(vo_qsel.classify(table, model)) > 0.9
    assert accuracy(vo_qsel.sources(vo_qsel.select(table=table, model=model))) > 0.9


def test_bare_bands_are_the_stated_surveys_or_else_the_users_own(tmp_path):
    blue = own_table()["B-V"].to_numpy()
    table = own_table(g=20 + blue, r=np.full(300, 20.0), i=20 - blue / 2, z=20 - blue)
    pyarrow.csv.write_csv(table, path := tmp_path / "griz.csv")
    assert "--survey ps1" in run("train", path, "--method", "knn", fails=True)
    assert "--survey ps1" in run("evaluate", path, fails=True)
    assert "Its bands are ps1_g, ps1_r" in run(
        "train", path, "--method", "knn", "--survey", "ps1", fails=True
    )
    assert "ps1_g-ps1_r, ps1_r" in run(
        "train", path, "--method", "knn", "--survey", "ps1", "--inputs", "g-r,r"
    )
    assert vo_qsel.evaluate(table, "knn", survey="ps1")["accuracy"][0] > 0.9
    with pytest.raises(ModelError, match="has no ps1_g"):
        vo_qsel.classify(table, "knn", survey="legacy")

    own = vo_qsel.train(table, inputs="g-r")
    assert own.record.inputs == ['"g"-"r"']
    assert accuracy(vo_qsel.classify(table, own)) > 0.9
