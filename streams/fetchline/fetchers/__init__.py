"""The calls that leave the machine: direct HTTP and scraping providers."""
