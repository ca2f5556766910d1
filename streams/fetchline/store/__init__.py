"""Where content goes that is too large for a record, or binary: a folder or an S3 bucket."""

from fetchline.store.backend import StoreError
from fetchline.store.objects import Pruned, Store, read_ref

__all__ = ["Pruned", "Store", "StoreError", "read_ref"]
