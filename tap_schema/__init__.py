"""Each published table and column, declared once."""
