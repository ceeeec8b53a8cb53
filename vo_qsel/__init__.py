"""Quasar candidates from SDSS, 2MASS, FIRST, WISE and Gaia, served to Virtual Observatory tools."""

__version__ = "0.1.0"
