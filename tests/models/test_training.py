import numpy as np
import pyarrow as pa
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import vo_qsel
from tests.models.samples import labelled_columns, labelled_table, radio_table, run
from vo_qsel.errors import InputError, ModelError, QselWarning
from vo_qsel.io.reading import read_table
from vo_qsel.io.via_astropy.to_astropy import to_astropy
from vo_qsel.io.writing import write_table
from vo_qsel.models.estimators import NetworkClassifier
from vo_qsel.models.interface import Flag
from vo_qsel.models.registry import load_model, stored_names, stored_path
from vo_qsel.models.trained.labels import read_labelled
from vo_qsel.models.trained.methods import make_estimator


@pytest.fixture
def saved(tmp_path):
    def save(table, name="labelled.csv"):
        write_table(pa.table(table), tmp_path / name)
        return tmp_path / name

    return save


def accuracy(result):
    return ((np.asarray(result["p_qso"]) >= 0.5) == (np.asarray(result["class"]) == "QSO")).mean()


@pytest.mark.parametrize("method", ["knn", "svm", "ann-7-1", "ann-7-2-1", "oblique-trees", "ensemble"])
def test_every_method_is_trained_listed_and_used_by_classify(method, saved, tmp_path):
    inputs = [] if method == "ensemble" else ["--inputs", "colours"]
    output = run("train", saved(labelled_table()), "--method", method, "--name", "Mine", *inputs)
    assert "150 QSO, 150 STAR" in output
    assert "--model mine" in output
    assert method in run("models").splitlines()[2]
    run("classify", saved(labelled_table(seed=1), "new.fits"), "--model", "mine", "-o", tmp_path / "out.vot")
    result = read_table(tmp_path / "out.vot")
    assert accuracy(result) > 0.9
    assert ("p_qso_sigma" in result.column_names) == method.startswith("ann")


@pytest.mark.parametrize(
    "classifier", [RandomForestClassifier(10), make_pipeline(StandardScaler(), LinearSVC())]
)
def test_any_scikit_learn_classifier_is_a_model_and_can_be_kept(classifier):
    model = vo_qsel.train(to_astropy(labelled_table()), classifier, name="theirs")
    new = labelled_table(seed=1)
    result = vo_qsel.classify(new, model=model)
    assert accuracy(result) > 0.9
    np.testing.assert_array_equal(vo_qsel.classify(new, model="theirs")["p_qso"], result["p_qso"])
    assert not hasattr(classifier, "n_features_in_")


def test_a_model_without_a_name_selects_but_is_not_kept():
    model = vo_qsel.train(labelled_table())
    new = labelled_columns(seed=1) | {"ra": np.linspace(150, 151, 300), "dec": np.full(300, 30.0)}
    new["type"] = np.full(300, 6)
    with pytest.warns(QselWarning, match="class mix of its training rows"):
        candidates = vo_qsel.select(table=pa.table(new), model=model, offline=True, without_surveys=["2mass"])
    assert 130 < len(candidates) < 170
    assert stored_names() == []


def test_another_package_adds_a_method_by_an_entry_point(tmp_path, monkeypatch, saved):
    (tmp_path / "their_methods.py").write_text(
        """
from sklearn.naive_bayes import GaussianNB

class Bayes(GaussianNB):
    default_inputs = "u-g,g-r"

class ArrayBayes(Bayes):
    def to_arrays(self):
        return {name: getattr(self, name) for name in ("classes_", "class_prior_", "theta_", "var_")}

    def load_arrays(self, arrays):
        vars(self).update(arrays)
"""
    )
    (info := tmp_path / "their_methods-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: their-methods\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[vo_qsel.methods]\nbayes = their_methods:Bayes\nbroken = their_methods:Gone\n"
        "arrays = their_methods:ArrayBayes\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run("train", saved(labelled_table()), "--method", "bayes", "--set", "var_smoothing=1e-6")
    model = load_model("bayes")
    assert (model.record.inputs, model.estimator.var_smoothing) == (["psf_u-psf_g", "psf_g-psf_r"], 1e-6)
    assert accuracy(vo_qsel.classify(labelled_table(seed=1), model=model)) > 0.9
    kept = vo_qsel.train(labelled_table(), "arrays", name="arrays")
    assert b"estimator/theta_.npy" in stored_path("arrays").read_bytes()
    np.testing.assert_array_equal(load_model("arrays").estimator.theta_, kept.estimator.theta_)
    assert "'broken' (their_methods:Gone) cannot be loaded" in run(
        "train", "x.csv", "--method", "broken", fails=True
    )


def test_recorded_scores_come_from_rows_kept_out_of_the_fit():
    noise = labelled_columns(900) | {"class": np.random.default_rng(0).choice(["QSO", "STAR"], 900)}
    for folds in (None, 10):
        record = vo_qsel.train(pa.table(noise), settings={"n_neighbors": 1}, folds=folds).record
        assert record.scores["accuracy"][0] == pytest.approx(0.5, abs=0.1)
    assert "10-fold" in record.check
    assert "psf-colours, 300 rows, accuracy 9" in repr(vo_qsel.train(labelled_table()))


def test_an_object_that_is_in_the_table_twice_does_not_test_itself():
    noise = pa.table(labelled_columns(900) | {"class": np.random.default_rng(0).choice(["QSO", "STAR"], 900)})
    record = vo_qsel.train(pa.concat_tables([noise, noise]), settings={"n_neighbors": 1}).record
    assert record.scores["accuracy"][0] == pytest.approx(0.5, abs=0.1)


def test_a_placeholder_is_not_trained_on_as_a_magnitude():
    columns = labelled_columns()
    columns["psfMag_u"][:3] = 99, 99.99, 1500
    record = vo_qsel.train(pa.table(columns), check=False).record
    assert "3 of 300 rows were left out: they lack one of psf_u-psf_g." in record.notes
    assert record.ranges[0][1] < 2


@pytest.mark.parametrize(("n_hidden", "method"), [(0, "ann-7-1"), (3, "ann-7-2-1")])
def test_one_of_our_estimators_is_kept_as_its_method(n_hidden, method):
    model = vo_qsel.train(radio_table(80), NetworkClassifier(n_hidden, n_splits=1), name="m", check=False)
    assert load_model("m").record.method == method
    np.testing.assert_array_equal(load_model("m").estimator.fitted_.weights, model.estimator.fitted_.weights)


def test_the_version_follows_the_data_settings_and_seed_but_not_the_name():
    def version(table=None, **options):
        return vo_qsel.train(table or labelled_table(60), "svm", check=False, **options).version

    assert version() == version(name="other") == load_model("other").version
    assert len({version(), version(seed=1), version(settings={"c": 2}), version(labelled_table(62))}) == 4


def test_galaxies_count_as_non_quasars_unless_left_out():
    table = labelled_table(others=("STAR", "GALAXY"))
    assert set(vo_qsel.train(table).record.class_counts) == {"QSO", "STAR", "GALAXY"}
    assert set(vo_qsel.train(table, against="stars").record.class_counts) == {"QSO", "STAR"}


def test_the_networks_take_the_seven_inputs_or_say_which_they_lack():
    assert len(vo_qsel.train(radio_table(), "ann-7-1", check=False).record.inputs) == 7
    model = vo_qsel.train(radio_table().drop_columns("first_sep"), "ann-7-1", check=False)
    assert "Only 6 of the seven inputs are used: the table gives no first_sep." in model.record.notes
    assert model.surveys == ("first",)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.filter(np.arange(300) % 2 == 0), [], "only one class in labelled.csv"),
        (lambda table: table.filter(np.arange(300) % 2 == 1), [], "usable rows are: 150 STAR"),
        (lambda table: table.slice(0, 12), [], "too few rows"),
        (lambda table: table.drop_columns("psfMag_u"), [], "the table has no psf_u"),
        (lambda table: table.drop_columns("class"), [], "--label NAME"),
        (None, ["--inputs", "colours+jhk"], "no j_mag, h_mag, k_mag"),
        (None, ["--inputs", "model-colours"], "It has PSF magnitudes, which cannot stand in for model ones"),
        (None, ["--method", "ann-7-1"], "need FIRST fluxes"),
        (None, ["--method", "forest"], "The methods are: knn, svm"),
        (None, ["--set", "k=3"], "Its settings are: n_neighbors"),
        (None, ["--set", "n_neighbors=999"], "n_neighbors is 999, but there are only 300"),
        (None, ["--set", "n_neighbors=2.5"], "must be a whole number"),
        (None, ["--method", "svm", "--set", "gamma=-1"], "gamma is -1; it must be a number above 0"),
        (None, ["--method", "svm", "--set", "calibrate=no"], "calibrate is 'no'; it must be true or false"),
        (None, ["--folds", "3", "--no-check"], "Give only one"),
        (None, ["--against", "dwarf"], "No row has the class 'DWARF'"),
        (None, ["--folds", "500"], "--folds is 500, but must be from 2 to 100"),
        (None, ["--name", "sky"], "built-in model"),
        (None, ["--name", "../x"], "cannot name a model"),
        (None, ["--catalog", "sdss=x.fits"], "concern training from the archives"),
    ],
)
def test_bad_training_input_gets_a_clear_error(change, options, message, saved):
    table = change(labelled_table()) if change else labelled_table()
    assert message in run("train", saved(table), "--method", "knn", *options, fails=True)
    assert stored_names() == []


def test_what_is_no_fitted_model_or_no_classifier_is_refused():
    with pytest.raises(InputError, match="LinearRegression is not a classifier"):
        vo_qsel.train(labelled_table(), LinearRegression())
    with pytest.raises(ModelError, match=r"Pass it to vo_qsel\.train"):
        vo_qsel.classify(labelled_table(), model=RandomForestClassifier())


def test_a_model_is_replaced_or_deleted_only_on_request(saved):
    command = ["train", saved(labelled_table()), "--method", "knn"]
    run(*command)
    assert "give --overwrite" in run(*command, "--set", "n_neighbors=3", fails=True)
    assert "n_neighbors=11" in run("models", "knn")
    run(*command, "--set", "n_neighbors=3", "--overwrite")
    assert "n_neighbors=3" in run("models", "KNN")
    run("models", "knn", "--delete")
    assert stored_names() == []


@pytest.mark.parametrize(
    ("trained_on", "given", "message"),
    [
        ("psfMag", "modelMag", "It has model magnitudes, which cannot stand in for PSF ones"),
        ("dered", "modelMag", "for dereddened model ones without positions or extinctions"),
        ("modelMag", "dered", "It has dereddened model magnitudes, which cannot stand in for model ones"),
    ],
)
def test_another_kind_of_magnitude_is_refused(trained_on, given, message, saved, tmp_path):
    vo_qsel.train(labelled_table(kind=trained_on), name="m")
    output = run(
        "classify", saved(labelled_table(kind=given)), "--model", "m", "-o", tmp_path / "out.csv", fails=True
    )
    assert message in output
    assert "--column" not in output
    assert not (tmp_path / "out.csv").exists()


def test_a_trained_model_flags_noise_in_the_bands_that_it_reads_and_what_sdss_disowns():
    others = {"psfMagErr_u": [0.03, 25.0, 0.03], "clean": [1, 1, 0]}
    sources = read_labelled(pa.table(labelled_columns(3) | others)).sources
    with_u, without_u = (vo_qsel.train(labelled_table(), inputs=each) for each in ("colours", "g-r,r"))
    assert with_u.score(sources).flags.tolist() == [0, Flag.BAD_PHOTOMETRY, Flag.BAD_PHOTOMETRY]
    assert without_u.score(sources).flags.tolist() == [0, 0, Flag.BAD_PHOTOMETRY]


@pytest.mark.filterwarnings("ignore:2 of 2 rows are flagged")
def test_rows_that_cannot_be_trusted_are_flagged_and_are_no_candidates():
    rows = [
        [19.3, 19, 18.8, 18.7, 18.6],
        [None, 19, 18.8, 18.7, 18.6],
        [None] * 5,
        [12.3, 12, 11.8, 11.7, 11.6],
    ]
    table = pa.table(dict(zip((f"psfMag_{band}" for band in "ugriz"), zip(*rows, strict=True), strict=True)))
    model = vo_qsel.train(labelled_table())
    with pytest.warns(QselWarning, match="3 of 4 rows are flagged"):
        result = vo_qsel.classify(table, model=model)
    assert [flag or None for flag in result["qsel_flags"].tolist()] == [
        None,
        "missing_input",
        "no_photometry",
        "outside_training",
    ]
    assert result["is_candidate"].tolist() == [True, False, False, False]
    assert result["p_qso"].mask.tolist() == [False, True, True, False]
    assert vo_qsel.classify(table.slice(1, 2), model=model)["p_qso"].mask.all()
    assert len(vo_qsel.classify(table.slice(0, 0), model=model)) == 0
    with pytest.raises(ModelError, match="gives no redshifts"):
        vo_qsel.classify(table, model=model, z_range=(2, 3))


@pytest.mark.parametrize("method", ["ann-7-1", "ensemble"])
def test_a_likely_quasar_unlike_any_in_training_is_flagged_also_after_saving(method, tmp_path):
    def rows(u_minus_g, g_minus_r):
        g = 19 + g_minus_r
        return pa.table({"u": g + u_minus_g, "g": g, **{band: np.full(len(g), 19.0) for band in "riz"}})

    # Quasars are blue in u-g. Only stars are red in g-r, so nothing says what blue-and-red would be.
    rng, is_quasar = np.random.default_rng(0), np.arange(1200) % 2 == 0
    training = rows(rng.normal(np.where(is_quasar, 0, 2), 0.1), rng.uniform(0, np.where(is_quasar, 0.3, 2)))
    settings = {"n_networks": 1, "n_trees": 10} if method == "ensemble" else {}
    training = training.append_column("class", pa.array(np.where(is_quasar, "QSO", "STAR")))
    vo_qsel.train(training, method, inputs="u-g,g-r", settings=settings, check=False).save(
        tmp_path / "m.qsel"
    )
    result = vo_qsel.classify(rows(np.zeros(2), np.array([0.15, 1.2])), tmp_path / "m.qsel")
    assert (result["p_qso"] > 0.5).all()
    assert result["qsel_flags"].tolist() == [None, "outside_training"]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("[0.9, 0.1]", [0.9, 0.1]), ('{"A": 1}', {"A": 1}), (".5", 0.5), ("1e-3", 0.001), ("7", 7),
        ("False", False), ("None", None), ("Balanced", "Balanced"), ("v1.2", "v1.2"),
    ],
)  # fmt: skip
def test_a_typed_setting_is_read_as_json_where_it_can_be(typed, value):
    read = make_estimator(RandomForestClassifier(), {"class_weight": typed}, 0).class_weight
    assert (read, type(read)) == (value, type(value))
