"""How bright a source is, in whichever bands its run has."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.surveys.declaration import declared_bands, load_surveys
from vo_qsel.surveys.dust import EXTINCTION_PER_EBV
from vo_qsel.surveys.photometry import State, measurements, to_magnitude

_ABSURD_MAG = 40.0
_LOST_IN_NOISE_MAG = 1.0
"""With a larger error, a point would stretch the plot and show nothing."""


def sed_points(row: pa.Table) -> list[dict[str, Any]]:
    """One row's measurements and 2-sigma limits, from blue to red, as dereddened AB magnitudes."""
    found = []
    for survey in load_surveys().values():
        for band in survey.bands.values():
            flux, error, state = measurements(row, band, dereddened=True)
            is_limit = bool(state[0] == State.NOT_DETECTED)
            ab_mag, mag_error = (
                float(each[0]) for each in to_magnitude(2 * error if is_limit else flux, error)
            )
            if band.wavelength_um and abs(ab_mag) < _ABSURD_MAG and not mag_error >= _LOST_IN_NOISE_MAG:
                stated = None if is_limit or math.isnan(mag_error) else mag_error
                name = band.name.upper() if band.wavelength_um > 1 or survey.system == "Vega" else band.name
                point = {"name": name, "micron": band.wavelength_um, "ab_mag": ab_mag, "error": stated}
                found.append(point | {"is_limit": is_limit, "survey": survey.label})
    return sorted(found, key=lambda point: point["micron"])


def observed_magnitudes(rows: pa.Table) -> tuple[NDArray[np.floating], NDArray[np.str_]]:
    """What a guider sees, with the dust put back, and its band: the first of r, i, z and y that a survey measured.

    Only with none of them does ``i0`` stand in, since its estimate is magnitudes too bright for a distant quasar.
    """
    ebv = np.nan_to_num(floats(rows, "ebv"))
    r, i = (floats(rows, f"{band}0") + ebv * EXTINCTION_PER_EBV[band] for band in "ri")
    bands = [
        band for name in "rizy" for band in declared_bands().values() if band.name == name and band.is_optical
    ]
    mags = np.array([r, *(measurements(rows, band).ab_mag for band in bands), i])
    first = np.argmax(~np.isnan(mags), axis=0)
    return mags[first, np.arange(len(rows))], np.array(["r", *(band.name for band in bands), "i"])[first]
