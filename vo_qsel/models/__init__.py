"""Classifiers, their inputs, their evaluation and their files."""
