import json

import pytest

from vo_qsel.errors import InputError
from vo_qsel.selection.cuts import Cuts
from vo_qsel.selection.recipe import Recipe
from vo_qsel.sky.regions import Box


def test_a_recipe_survives_json():
    recipe = Recipe(
        Box(350, 10, -1, 1), ["wise"], ["2mass"], {"sdss": "a.fits"}, cuts=Cuts(0.3), z_range=(2, 3)
    )
    assert Recipe.from_dict(json.loads(json.dumps(recipe.to_dict()))) == recipe


def test_a_stored_recipe_holds_no_password():
    recipe = Recipe(catalogs={"sdss": "https://me:s3cr@t@tap.example.org/tap?token=abc#dr17.photo"})
    assert recipe.to_dict()["catalogs"] == {"sdss": "https://tap.example.org/tap#dr17.photo"}


@pytest.mark.parametrize(("change", "message"), [({"format": 2}, "Upgrade"), ({"cuts": 3}, "damaged")])
def test_a_newer_or_damaged_recipe_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Recipe.from_dict(Recipe().to_dict() | change)
