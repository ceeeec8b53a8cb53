"""Users' files in; VOTable, FITS, CSV and Parquet out; which column is which."""
