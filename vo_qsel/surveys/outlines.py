"""Which surveys cover a region, roughly, without asking any archive."""

from vo_qsel.sky import ranges
from vo_qsel.sky.regions import Moc, Region
from vo_qsel.surveys.survey import ALL_SKY, Survey


def covered_share(survey: Survey, region: Region) -> float | None:
    """The share of a region within a survey's outline or footprint, or None if it declares neither.

    An outline is generous by up to a degree. So 0 means that the survey is not there, and 1 that it probably is.
    """
    declared = survey.outline or survey.footprint
    if not declared or not len(region.outline):
        return None
    if declared == ALL_SKY:
        return 1.0
    inside = ranges.intersection(Moc.read(declared).outline, region.outline)
    return ranges.area_deg2(inside) / ranges.area_deg2(region.outline)
