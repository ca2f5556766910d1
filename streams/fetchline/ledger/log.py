"""The interfaces through which a ledger uses Kafka. The simulation has fakes for them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fetchline.kafka.records import Bounds, Fetched, SkippedMarker
from fetchline.messages.records import Record


class InputTopic(NamedTuple):
    """A topic that ledgers read, as it was last described."""

    id: str
    partitions: int
    starts: dict[int, int]
    """Where reading begins, for partitions that had lost records before the deployment was made."""
    adopted: bool
    """False for a requests topic that was recreated, until an operator says to read it."""
    recreated: bool = False
    """Whether this is not the topic that the deployment was made with."""

    def share_of(self, ledger: int, ledgers: int) -> range:
        """The partitions that a ledger reads: ledger p of N has each q with q mod N = p."""
        return range(ledger, self.partitions if self.adopted else 0, ledgers)


class Reader(Protocol):
    """Reads one partition's committed records. Its methods raise RetriableError.

    A deposed leader may answer for a while. What it gives is true, but may stop short of the real end.
    """

    has_open_transaction: bool
    """Whether the last fetch found records that are held back behind an open transaction."""

    async def bounds(self) -> Bounds:
        """Where the partition starts and ends now."""

    async def fetch(self, offset: int, wait_s: float) -> Fetched:
        """A bounded run of messages from this offset. Waits up to `wait_s` for the first."""

    async def is_aborted(self, offset: int) -> bool:
        """Whether this offset lies within a transaction that was aborted."""

    def close(self) -> None: ...


class Writer(Protocol):
    """One partition's transactional producer. After a RetriableError it must be closed."""

    async def send(self, records: Sequence[Record]) -> int:
        """Begins a transaction with these records. Returns the offset after the last one."""

    async def commit(self) -> None:
        """After a RetriableError, the transaction may have been committed or not."""

    async def confirm(self) -> None:
        """Makes sure that no later abort can undo the last commit. Call it before the next `send`."""

    def take_repairs(self) -> list[SkippedMarker]:
        """The markers repaired since the last call, also by the partition's earlier writers."""

    async def close(self) -> None: ...


class Log(Protocol):
    """The deployment's topics, as the ledgers use them."""

    identity: str
    """Tells this deployment's changelog from any other, even one of the same name."""
    inputs: dict[str, InputTopic]
    """The requests, control, jobs and watches topics, as last seen. The dict is replaced on a change."""

    async def fence(self, partition: int) -> Writer:
        """Fences the partition's last owner, ends its open transaction, and returns the new writer."""

    def reader(self, topic: str, partition: int) -> Reader:
        """A new reader, which the caller must close."""
