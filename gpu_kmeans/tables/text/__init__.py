"""Delimited text: its delimiter, its header and its rows."""
