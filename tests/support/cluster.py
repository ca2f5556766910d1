"""Real Kafka brokers whose links go through relays, so that a test can break each link.

    with Cluster(folder) as cluster, cluster.deployment(folder) as deployment:
        broker = cluster.leader(deployment.topic("state"), 0)
        with cluster.deposed(broker):
            ...

Three brokers keep three replicas, need two in sync, and have a controller in a process of its own. A lone
broker is its own controller. Each broker has three listeners:

PRODUCT   for workers, clients and queries, behind the relay `broker.clients`
JUDGE     for the test's own producer and readers, behind a relay that is cut while the broker may be stale
INTERNAL  for replication and for this module's questions, with no relay
"""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from aiokafka.errors import KafkaError
from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.types import Array, Int16, Int32, Schema, String

from fetchline.local.broker import LocalBroker, free_port, new_cluster_id
from fetchline.local.java import QUICK_START
from fetchline.settings.loading import merged
from tests.support.deployment import Deployment, until
from tests.support.faults import frozen, replication_properties
from tests.support.raw_kafka import ask
from tests.support.relay import HOST, Relay

CONTROLLER_ID = 100
COORDINATOR_TOPICS = ("__consumer_offsets", "__transaction_state")
_PATIENCE_S = 180
_POLL_S = 0.1
# A broker with the bug KAFKA-20734 logs this, at the level INFO, as it drops a transaction's markers.
_SKIPPED_MARKERS = "likely deleted already and hence can be skipped"
_MARKER_LOGGER = "kafka.coordinator.transaction.TransactionMarkerChannelManager"
_JAVA_OPTIONS = (*QUICK_START, "-Xmx384m", f"-Dorg.slf4j.simpleLogger.log.{_MARKER_LOGGER}=info")
_SMALL_AND_QUICK = {
    # Once this has run out, a broker that cannot reach the controller spins on a whole core.
    "controller.quorum.fetch.timeout.ms": 3_600_000,
    "replica.fetch.backoff.ms": 100,
    "auto.leader.rebalance.enable": False,
    "num.network.threads": 1,
    "num.io.threads": 4,
    "background.threads": 2,
}


class Partition(NamedTuple):
    leader: int
    replicas: list[int]
    in_sync: list[int]


class Broker:
    """A server and the relays in front of it. `to_controller` is None for a lone broker."""

    def __init__(self, node_id, clients, judge, to_controller):
        self.node_id = node_id
        self.clients, self.judge, self.to_controller = clients, judge, to_controller
        self.server = None
        self.is_current = False
        """Whether it runs and hears the controller, so that its answers can be believed."""

    def start(self):
        with contextlib.suppress(FileNotFoundError):
            # A start empties the log.
            earlier = len(list(self.server.folder.glob("*.log")))
            self.server.log_file.rename(self.server.folder / f"kafka-{earlier}.log")
        self.server.start()
        self.clients.heal()
        self.set_current(True)

    def stop(self):
        """Sends SIGTERM, on which a broker hands its partitions over, and waits for its exit."""
        self.server.stop()
        self._refuse_connections()

    def kill(self):
        self.server.kill()
        self._refuse_connections()

    def set_current(self, is_current):
        self.is_current = is_current
        if is_current:
            self.judge.heal()
        else:
            self.judge.cut()

    def partitions(self):
        """Every partition by topic and number, as this broker believes it to be."""
        reply = ask(self.server.bootstrap, MetadataRequest(None))
        return {
            (topic, number): Partition(leader, replicas, in_sync)
            for _, topic, _, partitions in reply.topics
            for _, number, leader, replicas, in_sync, *_ in partitions
        }

    def _refuse_connections(self):
        self.clients.cut()
        self.set_current(False)


class Cluster:
    """A context manager. `version` is a Kafka release, and `properties` are laid over every node's own."""

    def __init__(self, folder, count=3, *, version=None, properties=None):
        self.folder, self.brokers = folder, []
        self._count, self._cluster_id = count, new_cluster_id()
        self._version = {"version": version} if version else {}
        self._properties = _SMALL_AND_QUICK | replication_properties(count) | (properties or {})
        self._held = contextlib.ExitStack()

    def __enter__(self):
        try:
            self.brokers = [self._new_broker(node_id) for node_id in range(1, self._count + 1)]
            nodes = [self._new_controller(), *self.brokers] if self._count > 1 else self.brokers
            with ThreadPoolExecutor(len(nodes)) as threads:
                list(threads.map(lambda node: node.start(), nodes))
        except BaseException:
            self._held.close()
            raise
        return self

    def __exit__(self, *_):
        self._held.close()

    def bootstrap(self, first=None):
        """The value for `kafka.bootstrap`, with the broker `first` at its head."""
        ordered = sorted(self.brokers, key=lambda broker: broker is not first)
        return ",".join(broker.clients.address for broker in ordered)

    def deployment(self, folder, tables=None, **options):
        """A deployment whose workers meet the faults, and whose own clients never reach a stale broker."""
        for_judge = ",".join(broker.judge.address for broker in self.brokers)
        tables = merged({"kafka": {"bootstrap": self.bootstrap()}}, tables or {})
        quick_to_return = {"reconnect.backoff.max.ms": 500}
        return Deployment(for_judge, folder, tables, client_options=quick_to_return, **options)

    def count_skipped_markers(self):
        logs = self.folder.glob("broker-*/*.log")
        return sum(log.read_text(errors="replace").count(_SKIPPED_MARKERS) for log in logs)

    # Leaders.

    def leader(self, topic, partition):
        def elected(view):
            return (topic, partition) in view and view[topic, partition].leader

        def agreed():
            leaders = {elected(broker.partitions()) for broker in self._current}
            return next((broker for broker in self._current if {broker.node_id} == leaders), None)

        return _until_answered(agreed, f"a leader of {topic} partition {partition}")

    def partitions(self):
        return _until_answered(lambda: self._current[0].partitions(), "an answer from a broker")

    def move_leaders(self, leaders):
        """Makes each broker the leader of its partition. `leaders` is keyed by topic and partition number."""

        def moved():
            asked = self._current[0].server.bootstrap
            views = [broker.partitions() for broker in self._current]
            orders = {
                place: sorted(views[0][place].replicas, key=lambda node_id: node_id != broker.node_id)
                for place, broker in leaders.items()
                if any(place not in view or view[place].leader != broker.node_id for view in views)
            }
            if orders:
                ask(asked, _reorder_replicas(orders))
                ask(asked, _ElectPreferredLeaders(orders))
            return not orders

        _until_answered(lambda: self.partitions().keys() >= leaders.keys(), "the partitions' existence")
        _until_answered(moved, "a move of leaders")

    def lead_only(self, broker, topics):
        """Makes a broker the leader of all of these topics' partitions, and of no others."""
        others = itertools.cycle(other for other in self.brokers if other is not broker)
        _until_answered(
            lambda: {topic for topic, _ in self.partitions()} >= set(topics), "the topics' existence"
        )
        self.move_leaders(
            {place: broker if place[0] in topics else next(others) for place in self.partitions()}
        )

    def spread_leaders(self):
        """Gives the brokers equal shares, which a broker that has been away does not get by itself."""
        places = sorted(self.partitions())
        self.move_leaders({place: self.brokers[n % self._count] for n, place in enumerate(places)})

    def wait_until_in_sync(self):
        """Waits until every broker says that every replica is in sync."""

        def in_sync():
            partitions = [partition for broker in self.brokers for partition in broker.partitions().values()]
            return all(p.leader >= 0 and len(p.in_sync) == len(p.replicas) for p in partitions)

        _until_answered(in_sync, "every replica's being in sync")

    # Faults. Those of the product's own links are the methods of `broker.clients`.

    @contextlib.contextmanager
    def deposed(self, broker, just_before=lambda: None):
        """Cuts a broker off from the controller. It still tells its clients that it leads its partitions.

        The block starts once the other brokers have taken those partitions over.
        """

        def replaced():
            views = [other.partitions() for other in self._current]
            return not any(broker.node_id in p.in_sync for view in views for p in view.values())

        self.wait_until_in_sync()
        just_before()
        with self._distrusting(broker):
            broker.to_controller.cut()
            try:
                _until_answered(replaced, f"the fencing of broker {broker.node_id}")
                yield
            finally:
                broker.to_controller.heal()

    @contextlib.contextmanager
    def frozen(self, broker):
        with self._distrusting(broker), frozen(broker.server.pid):
            yield

    def restart_in_turn(self, stop=Broker.stop):
        """A rolling restart: each broker stops gracefully, and is in sync again before the next one stops."""
        for broker in self.brokers:
            self.wait_until_in_sync()
            stop(broker)
            broker.start()
        self.wait_until_in_sync()

    @contextlib.contextmanager
    def _distrusting(self, broker):
        broker.set_current(False)
        try:
            yield
        finally:
            self.wait_until_in_sync()
            broker.set_current(True)

    @property
    def _current(self):
        return [broker for broker in self.brokers if broker.is_current]

    # The nodes' settings.

    def _new_broker(self, node_id):
        clients, judge = self._new_relay(), self._new_relay()
        broker = Broker(node_id, clients, judge, self._new_relay() if self._count > 1 else None)
        port, controller_port = free_port(), free_port()
        listeners = {"INTERNAL": port, "PRODUCT": clients.target_port, "JUDGE": judge.target_port}
        advertised = {"INTERNAL": port, "PRODUCT": clients.port, "JUDGE": judge.port}
        if broker.to_controller:
            roles, quorum = "broker", f"{CONTROLLER_ID}@{broker.to_controller.address}"
        else:
            roles, quorum = "broker,controller", f"{node_id}@{HOST}:{controller_port}"
            listeners[_controller_listener(broker)] = controller_port
        properties = {
            "process.roles": roles,
            "controller.quorum.voters": quorum,
            "controller.listener.names": _controller_listener(broker),
            "inter.broker.listener.name": "INTERNAL",
            "listeners": _listeners(listeners),
            "advertised.listeners": _listeners(advertised),
            "listener.security.protocol.map": _plaintext({*listeners, _controller_listener(broker)}),
        }
        broker.server = self._new_server(f"broker-{node_id}", node_id, properties, port)
        return broker

    def _new_controller(self):
        """Brokers follow its advertised address, so each of them needs a listener of its own."""
        relays = {_controller_listener(broker): broker.to_controller for broker in self.brokers}
        properties = {
            "process.roles": "controller",
            "controller.quorum.voters": f"{CONTROLLER_ID}@{self.brokers[0].to_controller.address}",
            "controller.listener.names": ",".join(relays),
            "listeners": _listeners({name: relay.target_port for name, relay in relays.items()}),
            "advertised.listeners": _listeners({name: relay.port for name, relay in relays.items()}),
            "listener.security.protocol.map": _plaintext([*relays, "PLAINTEXT"]),
        }
        return self._new_server("controller", CONTROLLER_ID, properties)

    def _new_server(self, name, node_id, properties, port=None):
        server = LocalBroker(
            self.folder / name,
            port=port,
            node_id=node_id,
            cluster_id=self._cluster_id,
            properties=properties | self._properties,
            java_options=_JAVA_OPTIONS,
            **self._version,
        )
        self._held.callback(server.kill)
        return server

    def _new_relay(self):
        return self._held.enter_context(Relay(free_port()))


def _controller_listener(broker):
    return f"CONTROLLER{broker.node_id}"


def _listeners(ports):
    return ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())


def _plaintext(names):
    return ",".join(f"{name}:PLAINTEXT" for name in names)


def _until_answered(condition, what):
    """As `until`, for a condition that asks brokers, which may be starting or stopping."""

    def attempt():
        with contextlib.suppress(KafkaError, OSError):
            return condition()

    return until(attempt, _PATIENCE_S, what, every_s=_POLL_S)


def _by_topic(places):
    return {topic: [number for name, number in places if name == topic] for topic, _ in places}.items()


def _reorder_replicas(orders):
    """A partition's first replica is its preferred leader."""
    topics = [
        (topic, [(n, orders[topic, n], {}) for n in numbers], {}) for topic, numbers in _by_topic(orders)
    ]
    return AlterPartitionReassignmentsRequest(10_000, topics, {})


_TEXT = String("utf-8")


class _ElectionReply(Response):
    API_KEY, API_VERSION = 43, 0
    _RESULTS = Array(("partition", Int32), ("error", Int16), ("message", _TEXT))
    SCHEMA = Schema(("throttle", Int32), ("topics", Array(("topic", _TEXT), ("results", _RESULTS))))


class _Election(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 43, 0, _ElectionReply
    SCHEMA = Schema(("topics", Array(("topic", _TEXT), ("partitions", Array(Int32)))), ("timeout_ms", Int32))


class _ElectPreferredLeaders(Request[_Election]):
    API_KEY = 43

    def __init__(self, places):
        self._topics = list(_by_topic(places))

    def build(self, struct_class):
        return struct_class(self._topics, 10_000)
