"""The call results and poll events that have arrived for a ledger since its last step."""

from collections import deque
from collections.abc import Callable

from fetchline.core.calls import Accepted, SitePages
from fetchline.core.step import Finished

MAX_RESULT_BYTES_PER_STEP = 4 * 2**20
MAX_POLL_EVENTS_PER_STEP = 1000
_MAX_POLL_EVENTS = 20 * MAX_POLL_EVENTS_PER_STEP

PollEvent = tuple[str, int]
"""A job's name, and the token that its poll event carries."""


class Mailbox:
    """Hands out one step's worth at a time, and takes it back if that step's commit fails."""

    def __init__(self, wake_ledger: Callable[[], None]) -> None:
        self._wake_ledger = wake_ledger
        self.results: deque[Finished] = deque()
        self._poll_events: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self.results or self._poll_events)

    def add_result(self, finished: Finished) -> None:
        self.results.append(finished)
        self._wake_ledger()

    def add_poll_event(self, job: str, token: int) -> None:
        """An event that finds no room is dropped. The core sends it again, or goes on without it."""
        if len(self._poll_events) < _MAX_POLL_EVENTS:
            self._poll_events[job] = token
        self._wake_ledger()

    def take(self) -> tuple[list[Finished], list[PollEvent]]:
        results: list[Finished] = []
        size = 0
        while self.results and size < MAX_RESULT_BYTES_PER_STEP:
            results.append(finished := self.results.popleft())
            result = finished.result
            pages = [page.result for page in result.pages] if isinstance(result, SitePages) else [result]
            size += sum(page.size for page in pages if isinstance(page, Accepted))
        events = list(self._poll_events.items())
        self._poll_events = dict(events[MAX_POLL_EVENTS_PER_STEP:])
        return results, events[:MAX_POLL_EVENTS_PER_STEP]

    def put_back(self, results: list[Finished], events: list[PollEvent]) -> None:
        self.results.extendleft(reversed(results))
        self._poll_events = dict(events) | self._poll_events
