"""Watches: rounds that fetch a page or a crawl again and again, and mirror it on the pages topic."""
