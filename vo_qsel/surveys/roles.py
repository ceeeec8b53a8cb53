"""Our names for columns that belong to no survey. A cross-match needs these, and no declaration."""

ASTROMETRIC_ROLES = (
    "ra", "dec", "pos_err_major", "pos_err_minor", "pos_err_angle", "ra_err", "dec_err", "ra_dec_corr",
    "ra_dec_cosigma", "pos_err", "epoch", "pmra", "pmdec",
)  # fmt: skip
"""What any table may say about a position. A role is our name for what one of a table's columns holds."""
