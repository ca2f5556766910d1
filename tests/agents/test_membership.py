"""What a worker logs when it cannot leave its group."""

import asyncio

import pytest
from structlog.testing import capture_logs

from fetchline.agents import membership
from fetchline.kafka.cluster import Member
from fetchline.kafka.errors import RetriableError


class Coordinator:
    """Lists one worker as a member. Each request for a method in `troubles` meets that trouble."""

    def __init__(self, **troubles):
        self.troubles, self.left = troubles, []

    async def group(self, name):
        await self.troubles.get("group", answer)()
        return "Stable", [Member("member-1", "worker", {0})]

    async def leave(self, group, member_id):
        await self.troubles.get("leave", answer)()
        self.left.append(member_id)


async def answer():
    pass


async def refuse():
    raise RetriableError("the coordinator has moved")


async def hang():
    await asyncio.Event().wait()


async def logged_by_leaving(member):
    with capture_logs() as lines:
        await member.leave()
    return [(line["log_level"], line["event"], line["cause"]) for line in lines]


@pytest.mark.parametrize("method", ["group", "leave"])
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [(refuse, "the coordinator has moved"), (hang, "the coordinator did not answer in time")],
)
async def test_a_failed_leave_is_logged_with_its_cause(monkeypatch, method, trouble, cause):
    monkeypatch.setattr(membership, "_LEAVE_TIMEOUT_S", 0.01)
    member = membership.Membership(Coordinator(**{method: trouble}), "workers", "worker")
    assert await logged_by_leaving(member) == [("warning", "group_not_left", cause)]


async def test_each_outage_is_logged_once_and_a_successful_leave_not_at_all():
    coordinator = Coordinator()
    member = membership.Membership(coordinator, "workers", "worker")
    counts = []
    for trouble in (refuse, refuse, answer, refuse):
        coordinator.troubles["group"] = trouble
        counts.append(len(await logged_by_leaving(member)))
    assert (counts, coordinator.left) == ([1, 0, 0, 1], ["member-1"])
