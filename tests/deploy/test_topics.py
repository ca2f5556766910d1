import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from fetchline.kafka.topics import topic_specs
from fetchline.settings import settings_from
from tests.cli.commands import in_process, json_lines
from tests.support.deployment import until

NO_CREATING = {"kafka": {"create_topics": False}}


def topics(deployment, *arguments, status=0):
    return json_lines(
        in_process("topics", *arguments, "--json", "--config", deployment.config, status=status).stdout
    )


def set_config(deployment, role, key, value):
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", deployment.topic(role), incremental_configs=[entry])
    deployment.admin.incremental_alter_configs([topic])[topic].result()
    until(lambda: configs_of(deployment, deployment.topic(role))[key] == value)


def configs_of(deployment, name):
    (described,) = deployment.admin.describe_configs([ConfigResource("topic", name)]).values()
    return {key: entry.value for key, entry in described.result().items()}


def partitions_of(deployment):
    listed = deployment.admin.list_topics(timeout=30).topics
    return {
        name: len(topic.partitions) for name, topic in listed.items() if name.startswith(deployment.prefix)
    }


def make_requests(deployment, partitions):
    name = deployment.topic("requests")
    deployment.admin.create_topics([NewTopic(name, partitions)])[name].result()
    until(lambda: partitions_of(deployment).get(name) == partitions)


def test_create_makes_what_is_printed_and_leaves_an_existing_requests_topic_alone(deploy):
    deployment = deploy(NO_CREATING)
    make_requests(deployment, 5)
    printed = [item for item in topics(deployment) if item["type"] == "topic"][1:]
    assert topics(deployment, "--create") == [{"created": [item["name"] for item in printed], "faults": []}]
    expected = {item["name"]: item["partitions"] for item in printed}
    assert partitions_of(deployment) == {deployment.topic("requests"): 5, **expected}
    assert all(item["config"].items() <= configs_of(deployment, item["name"]).items() for item in printed)
    assert topics(deployment, "--create") == [{"created": [], "faults": []}]


@pytest.mark.parametrize("command", [("submit", "shop.test"), ("results",), ("topics", "--adopt")])
def test_without_create_topics_a_client_names_the_missing_topic_and_creates_none(deploy, command):
    deployment = deploy(NO_CREATING)
    line = in_process(*command, "--config", deployment.config, status=1).stderr
    assert f"the topic {deployment.prefix}." in line and "does not exist" in line
    assert partitions_of(deployment) == {}


def test_check_lists_every_fault_and_a_worker_names_the_first(deploy):
    deployment = deploy(NO_CREATING)
    topics(deployment, "--create")
    name = deployment.topic
    deployment.admin.delete_topics([name("events")])[name("events")].result()
    set_config(deployment, "accepted", "max.message.bytes", "1000")
    set_config(deployment, "jobs", "retention.ms", "60000")
    set_config(deployment, "state", "cleanup.policy", "delete")

    (checked,) = topics(deployment, "--check", status=1)
    assert checked["faults"] == [
        f"the topic {name('accepted')} has max.message.bytes=1000, and needs 16384",
        f"the topic {name('events')} does not exist",
        f"the topic {name('jobs')} has retention.ms=60000, and needs retention.ms=-1",
        f"the topic {name('state')} has cleanup.policy=delete, and needs cleanup.policy=compact",
    ]
    (line,) = deployment.run("worker", status=2).stderr.splitlines()
    assert line == f"fetchline: {checked['faults'][0]} (and 3 more; `fetchline topics --check` lists them)"
    assert topics(deployment, "--create", status=1)[0]["created"] == [name("events")]


def test_an_internal_topic_that_has_grown_is_one_fault(deploy):
    deployment = deploy()
    topics(deployment, "--create")
    jobs = deployment.topic("jobs")
    deployment.admin.create_partitions([NewPartitions(jobs, 3)])[jobs].result()
    until(lambda: partitions_of(deployment)[jobs] == 3)
    (fault,) = topics(deployment, "--check", status=1)[0]["faults"]
    (refusal,) = deployment.run("topics", "--create", status=1).stderr.splitlines()
    assert all(f"{jobs} has 3 partitions" in said for said in (fault, refusal))


def test_a_recreated_requests_topic_is_a_fault_until_it_is_adopted(deploy):
    deployment = deploy()
    requests = deployment.topic("requests")
    topics(deployment, "--create")
    assert topics(deployment, "--adopt") == [{"topic": requests, "adopted": False}]
    deployment.admin.delete_topics([requests])[requests].result()
    make_requests(deployment, 3)

    (fault,) = topics(deployment, "--check", status=1)[0]["faults"]
    assert requests in fault and "--adopt" in fault
    assert topics(deployment, "--adopt") == [{"topic": requests, "adopted": True}]
    assert topics(deployment, "--check") == [{"created": [], "faults": []}]


def test_more_replicas_than_brokers_is_named(deploy):
    config = deploy({"kafka": {"replication_factor": 3}}).config
    line = in_process("topics", "--create", "--config", config, status=2).stderr
    assert "cannot create the topic" in line and "replication factor of 3" in line


@pytest.mark.parametrize(("replicas", "in_sync"), [(None, None), (2, None), (3, "2")])
def test_with_three_replicas_a_write_needs_two(replicas, in_sync):
    specs = topic_specs(settings_from({"kafka": {"replication_factor": replicas}}))
    assert {spec.config.get("min.insync.replicas") for spec in specs} == {in_sync}
