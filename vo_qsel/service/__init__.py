"""The Flask service: TAP, UWS, cone search, VOSI and pages."""
