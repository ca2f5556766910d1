"""What `run` and `demo` share: see a list of requests through to their outcomes."""
