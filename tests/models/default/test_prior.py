import re

import numpy as np
import pytest

from tests.models.sky_rows import BORDERLINE, answer, sky
from vo_qsel.errors import ModelError
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.default.prior import DEFAULT_PRIOR, Prior


def edited(tmp_path, key, value):
    line = "" if value is None else f"{key} = {value}"
    text = re.sub(rf"(?m)^{key} = .*$", "", DEFAULT_PRIOR.read_text())
    (tmp_path / "prior.toml").write_text(f"{text}\n{line}\n")
    return tmp_path / "prior.toml"


def test_densities_integrate_to_the_counts():
    prior, grid = Prior.read(), np.arange(17.005, 21, 0.01)
    between = prior.surface_density(21) - prior.surface_density(17)
    assert np.exp(prior.ln_density(grid)).sum(axis=1) * 0.01 == pytest.approx(between, rel=0.01)


def test_twice_the_quasars_is_twice_the_odds(tmp_path):
    doubled = SkyModel.load(edited(tmp_path, "quasars", (2 * Prior.read().counts[0]).tolist()))
    before, after = answer(BORDERLINE), answer(BORDERLINE, model=doubled)
    assert after["log_odds_prior"] - before["log_odds_prior"] == pytest.approx(np.log(2), abs=1e-4)
    assert after["log_odds_optical"] == pytest.approx(before["log_odds_optical"], abs=1e-4)
    assert doubled.version != sky().version


def test_longitude_plays_no_part_in_a_prior_that_does_not_name_it(tmp_path):
    prior = Prior.read(edited(tmp_path, "towards_centre", None))
    inward, outward = prior.ln_star_factor([240.6, 120.4], [-11.0, 40.3])
    assert inward == pytest.approx(outward, abs=0.05)


def test_an_unchanged_copy_is_the_same_model(tmp_path):
    assert SkyModel.load(edited(tmp_path, "format", 1)).version == sky().version


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format", 2, "has format 2, and this version reads format 1"),
        ("stars", None, "stars is needed"),
        ("quasar", [1], "no setting quasar. Did you mean quasars"),
        ("stars", [1, 2], "stars has 2 values, and i has 9"),
        ("stars", [9, 8, 7, 6, 5, 4, 3, 2, 1], "stars must be positive and rising"),
        ("galaxies", '"many"', "galaxies cannot be 'many'"),
        ("galaxies", "[nan]", "should be a finite number"),
        ("latitude", [], "latitude cannot be"),
        ("i", [23, 22, 21, 20, 19, 18, 17, 16, 15], "i must be three or more rising magnitudes"),
        ("star_factor", [0] * 12, "star_factor must be positive"),
        ("latitude", list(range(-6, 6)), "latitude must rise within 0 to 90"),
        ("default_latitude", 100, "default_latitude cannot be 100"),
        ("i", "[15, 16", "Unclosed array"),
    ],
)
def test_a_faulty_prior_is_refused_with_the_reason(tmp_path, key, value, message):
    with pytest.raises(ModelError, match=f"Cannot use .* as a prior: .*{message}.*Start from a copy"):
        SkyModel.load(edited(tmp_path, key, value))


def test_a_missing_prior_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.toml as a prior: .*No such file"):
        SkyModel.load(tmp_path / "absent.toml")
