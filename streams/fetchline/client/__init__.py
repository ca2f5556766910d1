"""Send requests, declare watches, and read outcomes and changes from Python."""

from fetchline.client.blocking import BlockingClient
from fetchline.client.client import Client, FetchTimeout
from fetchline.client.values import Outcome, PageChange, Receipt, RequestFields

__all__ = ["BlockingClient", "Client", "FetchTimeout", "Outcome", "PageChange", "Receipt", "RequestFields"]
