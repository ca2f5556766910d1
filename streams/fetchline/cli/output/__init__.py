"""Writes outcomes to a pipe, or to a file of JSON Lines or CSV."""
