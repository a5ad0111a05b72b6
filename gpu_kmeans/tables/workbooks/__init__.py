"""Spreadsheet workbooks. Text stays text, both ways."""
