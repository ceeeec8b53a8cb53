import io
import json
import zipfile

import numpy as np
import pytest
import skops.io
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from tests.models.samples import labelled_table, run
from vo_qsel.api.evaluating import train
from vo_qsel.errors import InputError, LimitError, ModelError, NotFoundError
from vo_qsel.models.registry import load_model, stored_names, stored_path
from vo_qsel.models.trained.labels import read_labelled

METHODS = ["knn", "svm", "ann-7-1", "ann-7-2-1", "oblique-trees"]


def kept(method="knn"):
    return train(labelled_table(80), method, name="m", inputs="colours", check=False)


def rewrite(member, change):
    with zipfile.ZipFile(stored_path("m")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(stored_path("m"), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def with_array(change):
    def changed(data):
        np.save(buffer := io.BytesIO(), change(np.load(io.BytesIO(data))))
        return buffer.getvalue()

    return changed


def with_record(**changes):
    return lambda data: json.dumps(json.loads(data) | changes)


@pytest.mark.parametrize("method", METHODS)
def test_a_file_is_json_and_plain_arrays_and_gives_the_same_scores(method, tmp_path):
    model, path = kept(method), tmp_path / "shared.qsel"
    model.save(path)
    with np.load(path, allow_pickle=False) as members:
        record = json.loads(members["model.json"])
        assert all(members[name].dtype.kind in "biuf" for name in members if name != "model.json")
    assert (record["version"], record["method"], record["class_counts"]) == (
        2,
        method,
        {"QSO": 40, "STAR": 40},
    )
    sources, loaded = read_labelled(labelled_table(seed=1)).sources, load_model(str(path))
    assert loaded.score(sources).columns == model.score(sources).columns
    assert (loaded.version, loaded.record) == (model.version, model.record)


def test_a_newer_file_is_refused():
    kept()
    rewrite("model.json", with_record(version=3, novelty=True))
    with pytest.raises(ModelError, match=r"format version 3, and this vo-qsel reads up to 2. Upgrade"):
        load_model("m")


@pytest.mark.parametrize(
    ("method", "member", "change"),
    [
        ("knn", "model.json", lambda data: data[:40]),
        ("knn", "model.json", lambda data: b"[]"),
        ("knn", "model.json", with_record(inputs=["psf_u"])),
        ("knn", "model.json", with_record(class_counts=7)),
        ("knn", "model.json", with_record(settings={"n_neighbors": 0})),
        ("knn", "estimator/rows.npy", with_array(lambda rows: rows[:5])),
        ("knn", "estimator/rows.npy", with_array(lambda rows: rows.astype(object))),
        ("svm", "estimator/weights.npy", with_array(lambda weights: weights * np.nan)),
        ("ann-7-1", "model.json", with_record(settings={"n_hidden": 2})),
        ("oblique-trees", "estimator/children.npy", with_array(lambda children: children + 1000)),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(method, member, change):
    kept(method)
    rewrite(member, change)
    with pytest.raises(ModelError, match="is damaged or is not a vo-qsel model file"):
        load_model("m")


def test_a_cut_or_changed_file_is_refused_or_unharmed():
    model, sources = kept(), read_labelled(labelled_table(20)).sources
    whole, messages = stored_path("m").read_bytes(), []
    places = range(0, len(whole), 29)
    for data in [
        *(whole[:at] for at in places),
        *(whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :] for at in places),
    ]:
        stored_path("m").write_bytes(data)
        try:
            assert load_model("m").score(sources).columns == model.score(sources).columns
        except (ModelError, LimitError) as error:
            messages.append(str(error))
    assert len(messages) > 1.8 * len(places)
    assert all("m.qsel' is damaged" in message for message in messages)


def test_a_damaged_file_does_not_hide_the_other_models():
    kept()
    stored_path("bad").write_text("not a model")
    output = run("models")
    assert "psf-colours" in output
    assert "bad.qsel' is damaged" in output


def test_a_classifier_that_carries_code_is_neither_written_nor_opened():
    with_code = make_pipeline(FunctionTransformer(json.loads), LogisticRegression())
    kept(LogisticRegression())
    rewrite("estimator.skops", lambda data: skops.io.dumps(with_code))
    with pytest.raises(ModelError, match=r"json\.loads"):
        load_model("m")
    own_step = make_pipeline(FunctionTransformer(lambda values: values), LogisticRegression())
    with pytest.raises(ModelError, match="cannot be stored as arrays and JSON"):
        train(labelled_table(80), own_step, name="own")
    assert stored_names() == ["m"]


def test_a_missing_model_names_the_remedy(tmp_path):
    with pytest.raises(NotFoundError, match=r"no model named 'nope'. The models are: sky"):
        load_model("nope")
    with pytest.raises(NotFoundError, match="no model file"):
        load_model(tmp_path / "gone.qsel")
    with pytest.raises(InputError, match="no folder"):
        kept().save(tmp_path / "gone" / "m.qsel")


@pytest.mark.parametrize(
    "classifier",
    [
        HistGradientBoostingClassifier(max_iter=2),
        RandomForestClassifier(3),
        KNeighborsClassifier(algorithm="ball_tree"),
        KNeighborsClassifier(algorithm="kd_tree", p=1),
        MLPClassifier(tol=1),
        MLPClassifier(tol=1, solver="sgd"),
        LinearSVC(),
    ],
    ids=repr,
)
def test_scikit_learns_classifiers_are_kept_with_their_inner_parts(classifier):
    model, sources = kept(classifier), read_labelled(labelled_table(seed=1)).sources
    assert load_model("m").score(sources).columns == model.score(sources).columns
