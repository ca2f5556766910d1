"""The topics that a deployment needs: their settings, their creation, and checks of those that exist."""

import contextlib
import logging
import re
from collections.abc import Container
from functools import partial
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from fetchline.errors import FetchlineError, UsageError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError, check, kafka_errors
from fetchline.kafka.layout import Layout, propose_layout, read_layout
from fetchline.kafka.retry import retry
from fetchline.settings import Settings

SMALLEST_OUTCOME_LIMIT = 16 * 1024
# One record must hold a job with all its redirects, or a whole robots.txt.
SMALLEST_INTERNAL_LIMIT = 1_000_000

_TOPIC_RESOURCE = 2
# A new topic takes a moment to reach every broker.
SETTLE_S = 30
_HOUR_MS = 3_600_000
_CONFIG_REFUSALS = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)
_CONFIG_NAME = re.compile(r"[a-z]+(?:\.[a-z]+)+")

# The client creates topics too, and the program that uses it decides where this goes.
logger = logging.getLogger("fetchline.kafka")


class MisconfiguredTopics(UsageError):
    """A topic is missing or wrongly set."""


class TopicSpec(NamedTuple):
    """How one topic is created, and what is required of it if it exists."""

    name: str
    partitions: int
    fixed: bool
    """Whether it must have exactly that many partitions."""
    required: dict[str, str]
    """Configs that the topic must have."""
    advised: dict[str, str]
    """Configs that it is created with if the broker allows them, and that an operator may change."""
    smallest_limit: int = 0
    """The lowest max.message.bytes that the workers accept."""
    is_optional: bool = False
    """Only watches need it, so a worker starts without it, and runs none."""
    overrides: dict[str, str] = {}
    """The configs from `kafka.topic_config`. An empty value leaves the config out."""

    @property
    def config(self) -> dict[str, str]:
        return {key: value for key, value in (self.advised | self.overrides | self.required).items() if value}


def topic_specs(settings: Settings, *, optional: bool | None = None) -> list[TopicSpec]:
    """The deployment's topics. `optional` chooses only the optional ones, or only the others."""
    names, count = settings.names, settings.kafka.partitions
    plain, compacted = {"cleanup.policy": "delete"}, {"cleanup.policy": "compact"}
    never_expiring = plain | {"retention.ms": "-1", "retention.bytes": "-1"}
    # Only closed segments are compacted or trimmed, so small ones keep a restore short and the disk free.
    # Confluent Cloud takes none below 50 MiB.
    small_segments = {"segment.bytes": str(64 * 2**20), "segment.ms": str(_HOUR_MS)}
    internal = small_segments | {"max.message.bytes": str(2 * 2**20)}
    changelog = internal | {"delete.retention.ms": str(_HOUR_MS)}
    # A reader that is away for longer than this can miss that a watch was stopped, or that a page is gone.
    lasting_tombstones = {"delete.retention.ms": str(30 * 24 * _HOUR_MS)}
    short_lived = plain | small_segments | {"retention.ms": str(_HOUR_MS)}
    specs = [
        TopicSpec(names.requests, count, False, plain, {}),
        TopicSpec(names.control, 1, False, plain, {}),
        TopicSpec(names.accepted, count, False, {}, plain, SMALLEST_OUTCOME_LIMIT),
        TopicSpec(names.rejected, count, False, {}, plain, SMALLEST_OUTCOME_LIMIT),
        TopicSpec(names.events, count, False, plain, {}, 2 * SMALLEST_OUTCOME_LIMIT),
        TopicSpec(names.breakers, 1, False, compacted, small_segments, 2 * SMALLEST_OUTCOME_LIMIT),
        # One partition keeps each watch's records in order, whichever client's partitioner wrote them.
        TopicSpec(names.watches, 1, True, compacted, lasting_tombstones, is_optional=True),
        TopicSpec(names.pages, count, False, compacted, lasting_tombstones, SMALLEST_OUTCOME_LIMIT, True),
        TopicSpec(names.polls, count, True, {}, short_lived),
        TopicSpec(names.jobs, count, True, never_expiring, internal, SMALLEST_INTERNAL_LIMIT),
        TopicSpec(names.state, count, True, compacted, changelog, SMALLEST_INTERNAL_LIMIT),
        TopicSpec(names.layout, 1, True, compacted, {}),
    ]
    # Kafka's default lets a lone replica confirm a write, which is then lost with its disk.
    durable = {"min.insync.replicas": "2"} if (settings.kafka.replication_factor or 0) >= 3 else {}
    return [
        spec._replace(advised=spec.advised | durable, overrides=settings.kafka.topic_overrides)
        for spec in specs
        if optional in (None, spec.is_optional)
    ]


async def prepare_topics(cluster: Cluster, settings: Settings) -> Layout:
    """Creates missing topics if the settings allow it, and raises for one that is set wrongly."""
    return await retry(
        cluster, lambda: _prepare(cluster, settings, create=settings.kafka.create_topics), SETTLE_S
    )


async def prepare_watch_topics(cluster: Cluster, settings: Settings) -> None:
    """Creates the topics for watches if they are missing. Raises FetchlineError if Kafka refuses."""
    await retry(cluster, lambda: _create_optional_topics(cluster, settings), SETTLE_S)


async def create_missing_topics(cluster: Cluster, settings: Settings) -> list[str]:
    """Creates the missing topics and returns their names. It does not check those that exist."""
    wanted = [spec.name for spec in topic_specs(settings)]
    before = await retry(cluster, lambda: cluster.describe(*wanted), SETTLE_S)
    with contextlib.suppress(MisconfiguredTopics):
        await retry(cluster, lambda: _prepare(cluster, settings, create=True), SETTLE_S)
    await prepare_watch_topics(cluster, settings)
    return [name for name in wanted if name not in before]


async def _prepare(cluster: Cluster, settings: Settings, *, create: bool) -> Layout:
    """One attempt. After a change it raises RetriableError, so that the next attempt checks the result."""
    names, specs = settings.names, topic_specs(settings, optional=False)
    found = await cluster.describe(*(spec.name for spec in specs))
    layout = (await read_layout(cluster, names))[0] if names.layout in found else None
    if layout:
        layout.check_worker(names, settings.kafka.partitions)
        layout.check_topics(names, found)
    if create:
        await _create_if_missing(cluster, settings, specs, found)
    if problems := await topic_problems(cluster, specs):
        more = (
            f" (and {len(problems) - 1} more; `fetchline topics --check` lists them)" if problems[1:] else ""
        )
        raise MisconfiguredTopics(problems[0] + more)
    if create:
        # A user who may not create them goes on without. `why_no_watches` then gives the cause.
        with contextlib.suppress(FetchlineError):
            await _create_optional_topics(cluster, settings)
    if layout is None:
        await propose_layout(cluster, names)
        raise RetriableError(f"the record written to {names.layout} has not appeared")
    return layout


async def _create_optional_topics(cluster: Cluster, settings: Settings) -> None:
    specs = topic_specs(settings, optional=True)
    found = await cluster.describe(*(spec.name for spec in specs))
    await _create_if_missing(cluster, settings, specs, found)


async def _create_if_missing(
    cluster: Cluster, settings: Settings, specs: list[TopicSpec], found: Container[str]
) -> None:
    """Creates the topics that were not found. If there are any, it then raises RetriableError."""
    if missing := [spec for spec in specs if spec.name not in found]:
        await create_topics(cluster, missing, settings.kafka.replication_factor)
        raise RetriableError(f"{missing[0].name} was created, but has not appeared")


async def why_no_watches(cluster: Cluster, settings: Settings, *, create: bool = False) -> list[str]:
    """Each way in which the topics for watches are missing, wrongly set or closed to this user.

    With `create`, it first tries to create those that are missing, and adds why Kafka refused.
    """
    problems, refusals = [], []
    try:
        if create:
            await _create_optional_topics(cluster, settings)
    except FetchlineError as error:
        refusals.append(str(error))
    for spec in topic_specs(settings, optional=True):  # one at a time, because a denial names only one topic
        try:
            problems += await topic_problems(cluster, [spec])
        except FetchlineError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems + refusals))


async def deployment_problems(cluster: Cluster, settings: Settings) -> list[str]:
    """Everything that would stop a worker with these settings from starting, or from doing all its work."""

    async def find_problems() -> list[str]:
        problems = await _layout_problems(cluster, settings)
        problems += await topic_problems(cluster, topic_specs(settings, optional=False))
        return problems + [f"watches are off: {why}" for why in await why_no_watches(cluster, settings)]

    return await retry(cluster, find_problems, SETTLE_S)


async def _layout_problems(cluster: Cluster, settings: Settings) -> list[str]:
    names = settings.names
    found = await cluster.describe(*(spec.name for spec in topic_specs(settings, optional=False)))
    layout, adopted = await read_layout(cluster, names) if names.layout in found else (None, {})
    if layout is None:
        return []
    layout.check_not_growing(names)  # until it ends, no partition count is the right one
    checks = [partial(layout.check_worker, names, settings.kafka.partitions)]
    for name, topic in sorted(found.items()):
        if len(topic.leaders) == settings.kafka.partitions:  # `topic_problems` reports any other count
            checks.append(partial(layout.check_topics, names, {name: topic}))
    problems = []
    for layout_check in checks:
        try:
            layout_check()
        except FetchlineError as error:
            problems.append(str(error))
    if names.requests in found and not layout.reads_requests(found[names.requests], adopted):
        problems.append(
            f"the topic {names.requests} was deleted and created again, so the workers do not read it;"
            " `fetchline topics --adopt` lets them"
        )
    return problems


async def topic_problems(cluster: Cluster, specs: list[TopicSpec]) -> list[str]:
    """Each way in which the topics' settings differ from what the workers need."""
    found = await cluster.describe(*(spec.name for spec in specs))
    if lagging := [spec.name for spec in specs if spec.name in cluster.topics and spec.name not in found]:
        raise RetriableError(f"{lagging[0]} has not reached every broker")
    configs = await read_configs(cluster, list(found))
    problems = []
    for spec in specs:
        if spec.name not in found:
            problems.append(f"the topic {spec.name} does not exist")
            continue
        config, partitions = configs[spec.name], len(found[spec.name].leaders)
        if spec.fixed and partitions != spec.partitions:
            problems.append(f"the topic {spec.name} has {partitions} partitions, and needs {spec.partitions}")
        for key, value in spec.required.items():
            if config[key] != value:
                problems.append(f"the topic {spec.name} has {key}={config[key]}, and needs {key}={value}")
        if int(limit := config["max.message.bytes"]) < spec.smallest_limit:
            problems.append(
                f"the topic {spec.name} has max.message.bytes={limit}, and needs {spec.smallest_limit}"
            )
    return problems


async def create_topics(cluster: Cluster, specs: list[TopicSpec], replicas: int | None) -> None:
    """Creates the topics. One that the broker refuses is tried again without the advised configs at fault."""
    for spec in specs:
        limit = spec.config.get("max.message.bytes", "")
        if limit.isdecimal() and int(limit) < spec.smallest_limit:
            needs = f"{spec.name} needs {spec.smallest_limit}"
            raise UsageError(f"`kafka.topic_config` has max.message.bytes={limit}, and {needs}")
    wanted = {spec.name: spec for spec in specs}
    pending = dict(wanted)
    while pending:
        topics: list[object] = [
            (name, spec.partitions, replicas or -1, [], list(spec.config.items()))
            for name, spec in pending.items()
        ]
        with kafka_errors("create topics"):
            reply = await cluster.send(CreateTopicsRequest(topics, 10_000, False))
            # Topics that were created come first, so that another's error does not hide their warnings.
            for name, error_code, message in sorted(reply.topic_errors, key=lambda entry: entry[1]):
                spec, error = pending.pop(name), errors.for_code(error_code)
                if not error_code:
                    _warn_of_dropped_configs(wanted[name], spec)
                elif error in _CONFIG_REFUSALS and (reduced := _without_refused(spec, message or "")):
                    pending[name] = reduced
                elif error is errors.TopicAuthorizationFailedError or error.retriable:
                    check(error_code, name)
                elif error is not errors.TopicAlreadyExistsError:
                    raise UsageError(f"cannot create the topic {name}: {message or error.__name__}")


def _without_refused(spec: TopicSpec, refusal: str) -> TopicSpec | None:
    """The spec without the first advised config that the refusal names, or without all if it names none.

    It returns None if there is nothing left to give up. The user's own configs are never given up.
    """
    advised = spec.advised.keys() - spec.overrides.keys()
    refused = [name for name in _CONFIG_NAME.findall(refusal) if name in advised][:1] or advised
    kept = {key: value for key, value in spec.advised.items() if key not in refused}
    return spec._replace(advised=kept) if refused else None


def _warn_of_dropped_configs(wanted: TopicSpec, created: TopicSpec) -> None:
    if dropped := [f"{key}={value}" for key, value in wanted.config.items() if key not in created.config]:
        logger.warning(
            "the broker refused the configs of %s, so it was created without %s",
            created.name,
            ", ".join(dropped),
        )


async def read_configs(cluster: Cluster, topics: list[str]) -> dict[str, dict[str, str]]:
    """The configs that fetchline depends on, by topic."""
    keys = ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"]
    configs = {}
    with kafka_errors("read its topics' settings"):
        reply = await cluster.send(DescribeConfigsRequest([(_TOPIC_RESOURCE, name, keys) for name in topics]))
        for error_code, _, _, name, entries in reply.resources:
            check(error_code, name)
            configs[name] = {key: value for key, value, *_ in entries}
    return configs
