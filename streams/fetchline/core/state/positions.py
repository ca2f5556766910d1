"""How far each input topic has been read, and what to do when one loses records or is replaced."""

from zlib import crc32

from fetchline.core.context import Context
from fetchline.core.state.progress import Progress
from fetchline.core.step import Gap, TopicSeen

_FORMER_TOPICS_KEPT = 4


def positions_in(progress: Progress, role: str, topic_id: str) -> dict[int, int]:
    """The next offsets to read in the topic with this id, by partition. Empty if it was never read."""
    if progress.topic_ids.get(role) == topic_id:
        return progress.positions.get(role, {})
    return progress.former.get(topic_id, {})


def requests_topic_hash(progress: Progress) -> int:
    """Identifies the requests topic among others that had its name, whose offsets meant other records."""
    return crc32(progress.topic_ids.get("requests", "").encode())


def advance(context: Context, topic: str, partition: int, offset: int) -> None:
    context.table.progress.positions.setdefault(context.names.role(topic), {})[partition] = offset


def skip_gap(context: Context, gap: Gap) -> None:
    """Moves past records that expired unread, and raises an alert.

    Every ledger reads the commands and the watches from its own position, so each reports its own gap.
    """
    topic, partition, start, end = gap
    detail = f"offsets {start} to {end - 1} of {topic} partition {partition} were deleted unread"
    if topic in (context.names.control, context.names.watches):
        detail += f" by the ledger of partition {context.partition}"
    context.alert("records_expired", None, detail, firing=True, count=end - start)
    advance(context, topic, partition, end)


def record_topic_id(context: Context, seen: TopicSeen) -> None:
    """Notes an input topic's id. If the topic was created again, switches to the new one's positions."""
    progress, role = context.table.progress, context.names.role(seen.topic)
    if role == "requests" and seen.recreated and role not in progress.topic_ids:
        # This partition never saw the first topic, but it may yet read cancels that hold offsets in it.
        progress.replaced_at = context.now
    known_id = progress.topic_ids.setdefault(role, seen.topic_id)
    if known_id != seen.topic_id:
        # The old positions are kept: a worker that has not noticed the change may yet take over, and go back.
        progress.former[known_id] = progress.positions.get(role, {})
        progress.positions[role] = progress.former.pop(seen.topic_id, {})
        progress.topic_ids[role] = seen.topic_id
        progress.former = dict(list(progress.former.items())[-_FORMER_TOPICS_KEPT:])
        if role == "requests":
            progress.replaced_at = context.now
    must_refuse = not seen.adopted
    if role == "requests" and progress.refusing != must_refuse:
        progress.refusing = must_refuse
        stopped = (
            f"{seen.topic} was deleted and created again, so its unread requests are gone and intake has"
            " stopped; `fetchline topics --adopt` reads the new topic from its start"
        )
        if context.partition == 0:
            detail = stopped if progress.refusing else f"the new {seen.topic} is being read"
            context.alert("topic_recreated", None, detail, firing=progress.refusing)
