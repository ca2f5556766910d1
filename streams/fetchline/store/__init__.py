"""Storage for content that does not travel in a record."""
