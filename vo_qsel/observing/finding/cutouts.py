"""Survey images from CDS's hips2fits, which answers one GET with a FITS image."""

import io
import math
import os
import warnings
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import NDArray

from vo_qsel.observing.finding.offset_stars import offsets_arcsec
from vo_qsel.surveys.remote.cache import ReplyCache
from vo_qsel.surveys.remote.transport import RefusedError, ReplyError, request_table, unexpected_reply_error
from vo_qsel.surveys.survey import Service

URL_VARIABLE = "VO_QSEL_HIPS2FITS_URL"
"""A hips2fits other than CDS's. If it is empty, no image is fetched."""
_URL = "https://alasky.cds.unistra.fr/hips-image-services/hips2fits"
_IMAGES = {
    "Pan-STARRS DR1 r": "CDS/P/PanSTARRS/DR1/r",
    "Legacy Surveys DR10 r": "CDS/P/DESI-Legacy-Surveys/DR10/r",
    "DSS2 red": "CDS/P/DSS2/red",
}
"""The first that covers a place is used. DSS2 is shallow, but covers the whole sky."""
_PIXEL_ARCSEC = 0.4


class Cutout(NamedTuple):
    survey: str
    pixels: NDArray[np.float32]
    """In FITS order, with NaN where the survey has nothing."""
    extent_arcsec: list[float]
    """How far east of the centre its left and right edges are, and how far north its bottom and top."""


class Cutouts:
    """The images for one set of charts. Once the service has failed, only the cache is used."""

    def __init__(self, offline: bool) -> None:
        url = os.environ.get(URL_VARIABLE, _URL)
        self._service = Service("hips2fits", url, "", timeout_s=60, attempts=2, retry_wait_s=0.5)
        self._cache = ReplyCache(url or _URL, math.inf)
        self._no_asking = "offline, and not cached" if offline else "" if url else f"{URL_VARIABLE} is empty"

    def around(self, ra_deg: float, dec_deg: float, width_arcsec: float) -> Cutout | str:
        """An image with north up, or why there is none."""
        side, reason = round(width_arcsec / _PIXEL_ARCSEC), "no survey's image covers it"
        place = {"ra": f"{ra_deg:.7f}", "dec": f"{dec_deg:.7f}", "fov": f"{width_arcsec / 3600:.7f}"}
        form = {"width": side, "height": side, "projection": "TAN", "coordsys": "icrs", "format": "fits"}
        for survey, hips in _IMAGES.items():
            query = {"hips": hips, **place, **form}
            key = urlencode(query).encode()
            if (image := self._cache.get(key)) is None and self._no_asking:
                reason = self._no_asking
                continue
            if image is None:
                request = {"method": "GET", "url": self._service.url, "params": query}
                try:
                    image = self._cache[key] = request_table(self._service, request, _parse, lambda: None)
                except ReplyError as error:
                    reason = f"hips2fits failed: {error}"
                    self._no_asking = "" if isinstance(error, RefusedError) else reason
                    continue
            found = {name: image[name][0].values.to_numpy() for name in image.schema.names}
            pixels = found["pixels"].reshape(found["shape"])
            if _covers_its_centre(pixels):
                east, north = offsets_arcsec(ra_deg, dec_deg, found["edge_ra"], found["edge_dec"])
                return Cutout(survey, pixels, [*east[:2], *north[2:]])
        return reason


def _parse(body: bytes, status: int) -> pa.Table:
    """One row, as the cache holds tables: the pixels, and the positions of the middles of the four edges."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels, header = fits.getdata(io.BytesIO(body), header=True)
            height, width = pixels.shape
            x, y = np.array([[0, 1, 0.5, 0.5], [0.5, 0.5, 0, 1]]) * [[width], [height]] - 0.5
            ra, dec = WCS(header).celestial.pixel_to_world_values(x, y)
    except (OSError, ValueError, TypeError, IndexError) as error:
        raise unexpected_reply_error(body, status, "a whole FITS image") from error
    parts = {
        "pixels": pixels.astype(np.float32).ravel(),
        "shape": pixels.shape,
        "edge_ra": ra,
        "edge_dec": dec,
    }
    return pa.table({name: [values] for name, values in parts.items()})


def _covers_its_centre(pixels: NDArray[np.float32]) -> bool:
    """Outside a survey, the service gives an image all of NaN or of one value."""
    height, width = pixels.shape
    centre = pixels[height * 9 // 20 : height * 11 // 20 + 1, width * 9 // 20 : width * 11 // 20 + 1]
    return bool(np.isfinite(centre).mean() > 0.8 and np.nanmax(centre) > np.nanmin(centre))
