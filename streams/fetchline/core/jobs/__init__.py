"""A job's life, from its request to its outcome, and the choice of which job goes next."""
