"""One source in full: its photometry, its redshift distribution, and each survey's part in its score."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.models.default.redshift import Z_EDGES, summarise_redshifts
from vo_qsel.models.interface import RedshiftModel
from vo_qsel.models.registry import model_of_run
from vo_qsel.observing.finding.sed import sed_points
from vo_qsel.selection.candidates.cuts import Cut, after_each_cut, cuts_of, limited_magnitude
from vo_qsel.selection.recipe import primary_of
from vo_qsel.selection.request import Cuts
from vo_qsel.store.records import Run
from vo_qsel.surveys.columns.sexagesimal import format_dec, format_ra
from vo_qsel.surveys.declaration import load_surveys

CUTOUT_HOST = "https://alasky.cds.unistra.fr"
_CUTOUTS = {
    "sdss": ("SDSS", "CDS/P/SDSS9/color"),
    "legacy": ("Legacy Surveys", "CDS/P/DESI-Legacy-Surveys/DR10/color"),
    "ps1": ("Pan-STARRS", "CDS/P/PanSTARRS/DR1/color-z-zg-g"),
    "dss": ("DSS2", "CDS/P/DSS2/color"),
}
"""Each survey's label and HiPS. The last covers the whole sky."""
_STATUS_WORDS = {
    "not_detected": "not detected",
    "not_covered": "not covered here",
    "coverage_unknown": "no match; coverage unknown",
}

Source = dict[str, Any]


class Evidence(NamedTuple):
    """One term of the log odds. A model that does not split its score gives None."""

    label: str
    detail: str
    log_odds: float | None

    @property
    def factor(self) -> str:
        """What the odds are multiplied by."""
        if self.log_odds is None:
            return ""
        times = "× " if self.log_odds > 0 else "× 1/"
        if abs(self.log_odds) > math.log(1e6):
            return "over 10⁶" if self.log_odds > 0 else "under 10⁻⁶"
        size = float(f"{math.exp(abs(self.log_odds)):.2g}")
        return "none" if size == 1 else f"{times}{size:,.{int(size < 10)}f}"


def charts_of(run: Run, row: pa.Table, observed_z: float | None) -> dict[str, Any]:
    """The numbers from which the browser draws a source's photometry and its redshift distribution."""
    return {"bands": sed_points(row), "redshift": redshift(run, row, observed_z)}


def facts_of(run: Run, row: pa.Table) -> dict[str, Any]:
    """The values that the template ``source.html`` writes out."""
    source, primary = row.to_pylist()[0], primary_of(run)
    has_position = source["ra"] is not None and source["dec"] is not None
    return {
        "source": source,
        "position": has_position and f"{format_ra(source['ra'])} {format_dec(source['dec'])}",
        "why_not": why_no_candidate(row, replace(cuts_of(run), min_p=0.0)),
        "p_match_name": f"{load_surveys()[primary].prefix}_p_match" if primary in load_surveys() else "",
        "evidence": evidence(source),
        "cutout_url": f"{CUTOUT_HOST}/hips-image-services/hips2fits",
        "cutouts": dict([_CUTOUTS.get(primary, _CUTOUTS["dss"]), *_CUTOUTS.values()]),
        "columns": [(field.name, _cell(row[field.name]), ColumnInfo.of(field)) for field in run.table.schema],
    }


def _cell(column: pa.ChunkedArray) -> str:
    """A value in full, but a 32-bit float with only the digits that it has."""
    value = column[0].as_py()
    return "" if value is None else str(np.float32(value) if column.type == pa.float32() else value)


def why_no_candidate(row: pa.Table, cuts: Cuts) -> str | None:
    """The first cut that a source fails, in words. The threshold is left to the browser, which has the slider."""
    flags = (row["qsel_flags"][0].as_py() or "").replace("_", " ").replace(",", ", ")
    reasons = {
        Cut.SCORED: f"it could not be scored ({flags})",
        Cut.UNFLAGGED: f"it is flagged ({flags})",
        Cut.NOT_EXTENDED: "it is extended",
        Cut.BRIGHT: f"at {limited_magnitude(cuts, row)[0]:.2f} mag, it is fainter than the limit of "
        f"{cuts.limit_in_words}",
    }
    return next((reasons[cut] for cut, (passes,) in after_each_cut(cuts, row) if not passes), None)


def redshift(run: Run, row: pa.Table, observed_z: float | None) -> dict[str, Any] | None:
    """The distribution behind ``z_phot``, unless the model now here would give another."""
    source, model = row.to_pylist()[0], model_of_run(run)
    if source.get("z_phot") is None or not isinstance(model, RedshiftModel):
        return None
    z, probabilities = model.redshift_distribution(row)
    if not math.isclose(summarise_redshifts(probabilities.T)[0, 0], source["z_phot"], abs_tol=0.01):
        return None
    return {
        "z": z.round(4).tolist(),
        "density": (probabilities[0] / np.diff(Z_EDGES)).round(5).tolist(),
        "interval": [source["z_phot_lo"], source["z_phot_hi"]],
        "spec_z": source.get("known_z") if observed_z is None else observed_z,
    }


def evidence(source: Source) -> list[Evidence]:
    """Every term that the model gave, and every survey that was searched."""
    odds = {name.removeprefix("log_odds_"): source[name] for name in source if name.startswith("log_odds_")}
    known = {
        "prior": ("Number counts", "for its i and latitude"),
        "optical": ("Optical", "colours and shape"),
    }
    for survey in load_surveys().values():
        status = source.get(f"{survey.prefix}_status")
        detail = (
            _match_words(source, survey.prefix)
            if status == "matched"
            else _STATUS_WORDS.get(status or "", "")
        )
        if detail or odds.get(survey.prefix):
            known[survey.prefix] = survey.label, detail
            odds.setdefault(survey.prefix, None)
        else:
            odds.pop(survey.prefix, None)
    terms = {name: (name, "") for name in odds if isinstance(odds[name], float) and name not in known}
    return [
        Evidence(label, detail, odds[name])
        for name, (label, detail) in (known | terms).items()
        if odds.get(name) is not None or f"{name}_status" in source
    ]


def _match_words(source: Source, prefix: str) -> str:
    separation, rivals = source.get(f"{prefix}_sep"), source.get(f"{prefix}_rivals")
    words = ["matched" if separation is None else f"matched at {separation:.1f}″"]
    if (peak_mjy := source.get(f"{prefix}_peak")) is not None:
        words.append(f"{peak_mjy:,.1f} mJy")
    if rivals:
        words.append(f"{rivals} more nearby")
    return ", ".join(words)
