"""Decides whether a page is the one that was asked for, or a wall, an error or a placeholder."""
