"""Regions, tiles, positional matching and match probabilities."""
