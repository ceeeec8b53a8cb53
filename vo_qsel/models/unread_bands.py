"""Declared surveys for whose filters a sky model has no network."""

from collections.abc import Iterable

from vo_qsel.errors import ModelError
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.interface import Model
from vo_qsel.options import Option
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.survey import Survey


def unread_bands(model: Model, survey: Survey) -> list[Band]:
    """Other models name their inputs, so nothing is passed over unseen."""
    if not isinstance(model, SkyModel):
        return []
    filters = {band.filter for band in model.bands}
    return [band for band in survey.bands.values() if band.filter not in filters or not band.depth_ab]


def refuse_unread(model: Model, surveys: Iterable[Survey]) -> None:
    """Rows that an optical survey lists must not be scored from their other surveys alone."""
    for survey in surveys:
        optical = [band for band in survey.bands.values() if band.is_optical or not band.wavelength_um]
        if optical and set(optical) <= set(unread_bands(model, survey)):
            raise ModelError(
                f"The model {model.name!r} has no network for the filters of {survey.label}. Make one, with no "
                f"labels, by `vo-qsel train --method sky --survey {survey.name}`, and then give ",
                Option("model", survey.name),
                ".",
            )
