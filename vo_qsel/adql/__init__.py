"""ADQL text to a checked tree to DuckDB SQL."""
