"""The pipeline from a region or a table to a stored run, and what follows from a run."""
