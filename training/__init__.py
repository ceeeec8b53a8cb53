"""Rebuilds and evaluates the sky model. This package is not installed."""
