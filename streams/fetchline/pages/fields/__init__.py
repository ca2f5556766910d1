"""Extracts a page's fields, and checks them against the caller's `expect` rules."""
