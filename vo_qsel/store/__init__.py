"""Runs, published tables and job records on disk."""
