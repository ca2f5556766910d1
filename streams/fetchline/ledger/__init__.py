"""The per-partition ledger: commit, takeover and the RocksDB table."""
