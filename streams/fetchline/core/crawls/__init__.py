"""Crawls that fetchline runs itself: a parent job, its frontier of links, and a child job for each page."""
