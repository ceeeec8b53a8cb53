"""Classification as a query: ``qsel_prob``, ``qsel_zphot`` and ``qsel_flags``, by the code of ``classify``."""

from collections.abc import Sequence
from functools import cache

import pyarrow as pa

from vo_qsel.models.default.model import SkyModel
from vo_qsel.selection.candidates.scoring import score_sources
from vo_qsel.selection.request import Cuts
from vo_qsel.surveys.columns.header import ColumnChoices
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.columns.recognise import pick_columns
from vo_qsel.surveys.declaration import declarations_read_once, survey_named
from vo_qsel.surveys.photometry import BANDS, STAR_TYPE

_DEREDDENED = (*(f"dered_psf_{band}" for band in BANDS), "sdss_type")
_OBSERVED = (*(f"psf_{band}" for band in BANDS), "ra", "dec")


@cache
def _picks(names: tuple[str, ...]) -> ColumnChoices:
    return pick_columns(pa.table({name: [1.0] for name in names}), {name: name for name in names})[0]


@declarations_read_once()
def scored(args: Sequence[pa.Array], with_redshifts: bool = True) -> pa.Table:
    """From five dereddened magnitudes of a point source, or five observed ones and a position."""
    names = _OBSERVED if len(args) == len(_OBSERVED) else _DEREDDENED
    columns = args if names is _OBSERVED else [*args, pa.repeat(float(STAR_TYPE), len(args[0]))]
    sources = convert(pa.table(list(columns), names), _picks(names), [survey_named("sdss")])
    model = SkyModel.load()
    return score_sources(sources, model if with_redshifts else model.without_redshifts(), Cuts(), None)


def model_scores(*args: pa.Array, with_redshifts: bool = True) -> pa.StructArray:
    return (
        scored(args, with_redshifts)
        .select(["p_qso", "z_phot", "qsel_flags"])
        .to_struct_array()
        .combine_chunks()
    )
