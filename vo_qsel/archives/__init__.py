"""Where rows come from: TAP, SkyServer and local files."""
