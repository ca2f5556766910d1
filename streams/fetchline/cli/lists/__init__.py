"""Turns URLs, and lists as people save them, into requests."""
