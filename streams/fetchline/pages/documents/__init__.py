"""Converts PDF and office files to plain HTML, from which the formats are made as they are from a page."""
