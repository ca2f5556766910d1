"""Once a partition has read a pause or a cancel it obeys it, and a cancel takes only what it covers."""

from fetchline.core.calls import CallKind
from fetchline.messages.reasons import Code
from tests.simulation.checks.base import Check, require
from tests.simulation.history import number_of
from tests.simulation.scenario import CLOCKS, SHOP

_PLACES = ("domain", "source", "provider")


class Commands(Check):
    def committed(self, commit):
        read = self.history.commands[: self.history.commands_read[commit.partition]]
        for _, job in commit.leases if read else ():
            sent = self.history.sent[number_of(job.request)]
            require(not _is_cancelled(read, sent, job.domain), "cancel", "a call for", job)
            if job.call is not CallKind.POLL:
                paused = any(_selects(pause, job.at, job.provider) for pause in _pauses(read))
                require(not paused, "pause", "a call for", job)
        # Whether a cancel's offsets are of a recreated topic or of its forerunner is told by the clock.
        if self.run.kafka.generation and self.scenario.has(CLOCKS):
            return
        for number, _, outcome in commit.outcomes:
            if outcome.reason and outcome.reason.code is Code.CANCELLED:
                covered = _is_cancelled(read, self.history.sent[number], outcome.domain)
                require(covered, "cancel", "no command covers", outcome)


def _selects(command, domain, provider):
    return (
        command.get("domain", domain) == domain
        and ("source" not in command or domain in SHOP)
        and command.get("provider", provider) == provider
    )


def _pauses(commands):
    pauses = []
    for command, _ in commands:
        place = {name: command[name] for name in _PLACES if name in command}
        if command["type"] == "pause" and place:
            pauses.append(place)
        elif command["type"] == "resume":
            within = [{"domain": domain} for domain in SHOP if "source" in place]
            pauses = [pause for pause in pauses if pause not in (place, *within)]
    return pauses


def _is_cancelled(commands, sent, domain):
    fields = sent.fields
    return any(
        command["type"] == "cancel"
        and sent.number < requests_before
        and _selects(command, domain, fields.get("provider", "direct"))
        and all(command.get(name, fields[name]) == fields[name] for name in ("tenant", "batch", "id"))
        for command, requests_before in commands
    )
