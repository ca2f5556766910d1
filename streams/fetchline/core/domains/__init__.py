"""The limits of each domain: pace, retry budget, robots.txt, breaker and yield alerts."""
