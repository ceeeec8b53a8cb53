"""The Python interface: astropy tables in and out, over the code that the command line calls."""
