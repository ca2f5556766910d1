"""Finds a page's main content, and converts it to the formats that were asked for."""
