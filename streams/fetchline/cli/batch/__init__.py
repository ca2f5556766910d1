"""Sends a list of requests and waits for all their outcomes, for the `run` and `demo` commands."""
