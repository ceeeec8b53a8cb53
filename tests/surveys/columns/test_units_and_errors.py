"""Values with no stated unit, which only their names can tell from fluxes or from plain errors."""

import pyarrow as pa
import pytest

from vo_qsel.surveys.columns.recognise import recognise

RUBIN = """
[rubin]
publishes = "fluxes"
spellings = [{ value = "{band}_psfFlux:nJy" }, { value = "{band}_psfMag" }]
[rubin.bands]
g = { wavelength_um = 0.48 }
r = { wavelength_um = 0.62 }
i = { wavelength_um = 0.76 }
"""


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("name", "value"), [("{band}_psfMag", 22.5), ("rubin_{band}", 22.5), ("{band}_psfFlux", 3631.0)]
)
def test_a_declared_surveys_magnitudes_and_fluxes(name, value, is_named, tmp_path, monkeypatch):
    (tmp_path / "rubin.toml").write_text(RUBIN)
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(tmp_path))
    table = pa.table({name.format(band=band): [value] for band in "gri"})
    sources = recognise(table, {"rubin_{band}_flux": name} if is_named else {}).sources
    assert sources["rubin_g_flux"].to_pylist() == pytest.approx([1], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "value"), [("{band}mag", 22.5), ("my_mag_{band}", 22.5), ("maggies_{band}", 1.0)]
)
def test_a_magnitude_that_is_named_as_a_flux_is_converted(name, value):
    table = pa.table({name.format(band=band): [value] for band in "grz"})
    overrides = {f"legacy_{band}_flux": name.format(band=band) for band in "grz"}
    assert recognise(table, overrides).sources["legacy_r_flux"].to_pylist() == pytest.approx([1])


def test_an_inverse_variance_that_is_named_as_an_error_is_converted():
    table = pa.table({"legacy_g_flux": [2.0], "ivar_g": [4.0]})
    assert recognise(table, {"legacy_g_flux_err": "ivar_g"}).sources["legacy_g_flux_err"].to_pylist() == [0.5]


def test_motions_with_no_errors_are_said_to_be_unused():
    columns = {
        "phot_g_mean_mag": [19.0],
        "parallax": [1.0],
        "pmra": [1.0],
        "pmdec": [1.0],
        "parallax_error": [0.2],
    }
    (note,) = recognise(pa.table(columns)).notes
    assert note.startswith("The scores do without 'pmra'")
    assert not recognise(pa.table(columns | {"pmra_error": [0.2], "pmdec_error": [0.2]})).notes


def test_two_surveys_types_differ_only_in_letter_case():
    columns = {f"psfMag_{band}": [19.0] for band in "ugriz"} | {f"FLUX_{band}": [20.0] for band in "GRZ"}
    taken = recognise(pa.table(columns | {"type": [6], "FLUX_IVAR_G": [4.0], "TYPE": ["REX"]})).taken
    assert (taken["sdss_type"], taken["legacy_type"]) == ("type", "TYPE")
