"""Simulated skies with known truth."""
