"""For each page of the guide, a `check` of its variables, and any `prepare` of its own files."""
