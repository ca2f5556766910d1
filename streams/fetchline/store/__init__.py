"""Where content goes that is too large for a record, or binary: a folder or an S3 bucket."""

from fetchline.store.backend import StoreError
from fetchline.store.objects import PruneResult, Store, read_ref

__all__ = ["PruneResult", "Store", "StoreError", "read_ref"]
