"""Where outcomes go: a terminal, a pipe, or a file of JSON Lines or CSV."""
