"""The types on the public topics."""
