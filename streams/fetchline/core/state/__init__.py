"""A partition's stored state: its rows, their indexes, its input positions and its handoffs."""
