"""The rules: job states, backoff, breakers, pacing and scheduling. No I/O."""
