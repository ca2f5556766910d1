"""The fetchline command."""
