"""Where rows live, and the passes that algorithms make over them. Start at `protocol.py`."""
