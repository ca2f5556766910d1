"""The worker process: its wiring, its partitions, the call runner, housekeeping and the supervisor."""
