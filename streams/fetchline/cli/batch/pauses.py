"""Keeps track of the pauses in force, so that a run's progress can name the one that holds its jobs."""

import contextlib
from collections.abc import Iterable

from fetchline.cli.screen import note
from fetchline.client.session import Session
from fetchline.core.pauses import PauseIndex, lifts
from fetchline.core.state.command_rows import Pause
from fetchline.errors import FetchlineError
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.reader import KafkaReader
from fetchline.messages.command import Command
from fetchline.messages.events import Event
from fetchline.messages.parsing import Refusal, parse_object
from fetchline.settings import Settings

_SELECTORS = ("domain", "source", "provider", "tenant")
_MAX_EARLIER_COMMANDS = 2000


class KnownPauses:
    """The pauses that the commands seen so far leave in force."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._commands: dict[tuple[int, int], Command] = {}
        """By their place on the control topic, since confirmations come several times and in any order."""
        self._index: PauseIndex | None = None

    def pause_of(self, domain: str, senders: Iterable[tuple[str, str | None]]) -> Command | None:
        """A pause of the domain's jobs of any of these tenants, each with the provider that it asks for."""
        index = self._index = self._index or PauseIndex(self._in_force(), self._settings.source_of)
        default = self._settings.policy_of(domain).provider
        pauses = (index.pause_of(domain, provider or default, tenant) for tenant, provider in senders)
        return next((pause.command for pause in pauses if pause), None)

    def record_event(self, event: Event) -> None:
        if event.type in ("paused", "resumed") and event.origin and not event.watch:
            selectors = {name: getattr(event, name) for name in _SELECTORS}
            command = Command("pause" if event.type == "paused" else "resume", event.by, **selectors)
            self._add((event.origin.partition, event.origin.offset), command)

    async def read_earlier(self, session: Session) -> None:
        """Reads the last commands from before the run.

        A client need not be allowed to. The run then works as well, and names only the later pauses.
        """
        try:
            with contextlib.suppress(FetchlineError):
                await self._read_commands(session)
        except RetriableError as error:
            note(f"the progress will not name pauses from before this run: {error}")

    async def _read_commands(self, session: Session) -> None:
        topic = session.names.control
        if topic not in await session.cluster.describe(topic):
            return
        with contextlib.closing(KafkaReader(session.cluster, topic, 0)) as reader:
            bounds = await reader.bounds()
            offset = max(bounds.start, bounds.stable - _MAX_EARLIER_COMMANDS)
            while offset < bounds.stable:
                messages, offset = await reader.fetch(offset, 1)
                for message in messages:
                    with contextlib.suppress(Refusal):
                        self._add((0, message.offset), parse_object(message.value, Command))

    def _add(self, place: tuple[int, int], command: Command) -> None:
        if command.type != "cancel" and any(getattr(command, name) for name in _SELECTORS):
            self._commands[place], self._index = command, None

    def _in_force(self) -> list[Pause]:
        pauses: list[Command] = []
        for _, command in sorted(self._commands.items()):
            if command.type == "pause":
                pauses.append(command)
            else:
                pauses = [pause for pause in pauses if not lifts(command, pause, self._settings.source_of)]
        return [Pause(name=str(number), command=command, at=0) for number, command in enumerate(pauses)]
