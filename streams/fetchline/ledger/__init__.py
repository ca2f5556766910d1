"""A ledger owns one partition: it takes the partition over, commits each step and keeps the local store."""
