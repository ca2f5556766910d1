"""The production ledgers, runner and core, for several workers, over a fake clock, Kafka, disk and web."""
