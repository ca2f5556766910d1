"""Writes outcomes to a terminal, a pipe, or a file of JSON Lines or CSV."""
