"""Send requests and read outcomes from Python."""

from fetchline.client.blocking import BlockingClient
from fetchline.client.client import Client, FetchTimeout
from fetchline.client.values import Outcome, Receipt, RequestFields

__all__ = ["BlockingClient", "Client", "FetchTimeout", "Outcome", "Receipt", "RequestFields"]
