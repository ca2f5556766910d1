"""The rules for jobs at a scraping provider: account limits, polling and site jobs."""
