"""The chaos run's faults of brokers and of the network."""

import time

from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S
from tests.faults.chaos_workers import SESSION_S

# Long enough for the workers' open transactions to meet a partition that has no leader.
STOPPED_S = 8


class ClusterFaults:
    """Each kind of fault sends the next share of jobs, strikes while they are under way, and then heals."""

    KINDS = (
        "kill_broker",
        "freeze_broker",
        "stop_broker",
        "cut_broker",
        "silence_broker",
        "silence_connections",
    )
    KINDS_FOR_THREE = ("move_leaders", "restart_in_turn", "depose", "depose_and_restart", "depose_and_wipe")

    def __init__(self, cluster, deployment, workers, load, rng):
        self._cluster, self._deployment, self._workers = cluster, deployment, workers
        self._load, self._rng = load, rng

    def kill_broker(self):
        broker = self._victim()
        broker.kill()
        broker.start()
        return self._recovered(broker)

    def freeze_broker(self):
        broker = self._victim()
        with self._cluster.frozen(broker):
            time.sleep(self._rng.uniform(1, SESSION_S + 2))
        return self._recovered(broker)

    def stop_broker(self):
        broker = self._rng.choice(self._cluster.brokers)
        self._stop_under_load(broker, 1)
        time.sleep(STOPPED_S)
        broker.start()
        return self._recovered(broker)

    def cut_broker(self):
        """The workers cannot reach one broker, which goes on leading its partitions."""
        broker = self._victim()
        broker.clients.cut()
        self._load.trickle_for(self._rng.uniform(1, SESSION_S + 2))
        broker.clients.heal()
        return f"broker {broker.node_id}"

    def silence_broker(self):
        """Nothing passes between the workers and one broker, and then all of it arrives late.

        The long silence outlasts a request, so that a request and its retry both reach the broker.
        """
        broker = self._victim()
        seconds = self._rng.choice([SESSION_S, REQUEST_TIMEOUT_S + 2]) + self._rng.uniform(-1, 1)
        broker.clients.silence(new_connections=True)
        self._load.trickle_for(seconds)
        broker.clients.heal()
        return f"broker {broker.node_id}, for {seconds:.0f} s"

    def silence_connections(self):
        """The workers must leave silent connections by themselves. What those held then arrives late."""
        self._load.send(1 / 2)
        brokers = self._rng.choice([self._cluster.brokers, [self._rng.choice(self._cluster.brokers)]])
        for broker in brokers:
            broker.clients.silence()
        self._load.send(1 / 4)
        self._load.wait_until_called()
        self._load.send(1 / 4)
        for broker in brokers:
            broker.clients.heal()
        return f"brokers {[broker.node_id for broker in brokers]}"

    def move_leaders(self):
        """It moves the coordinators too, which are the leaders of Kafka's own topics."""
        for _ in range(3):
            self._load.send(1 / 3)
            places = sorted(self._cluster.partitions())
            self._cluster.move_leaders({place: self._rng.choice(self._cluster.brokers) for place in places})

    def restart_in_turn(self):
        self._cluster.restart_in_turn(stop=lambda broker: self._stop_under_load(broker, 1 / 3))
        self._cluster.spread_leaders()

    def depose(self):
        return self._depose(self._rng.choice(["state", "requests"]), lambda broker: None)

    def depose_and_restart(self, wipe=False):
        def restart(broker):
            self._workers.restart_with({"kafka": {"bootstrap": self._cluster.bootstrap(broker)}}, wipe=wipe)

        return self._depose("state", restart)

    def depose_and_wipe(self):
        return self.depose_and_restart(wipe=True)

    def _depose(self, role, meanwhile):
        """Cuts a leader off from the controller. Every job must get under way before that link is back."""
        partition = self._rng.randrange(self._deployment.tables["kafka"]["partitions"])
        broker = self._cluster.leader(self._deployment.topic(role), partition)
        with self._cluster.deposed(broker, just_before=lambda: self._load.send(1 / 3)):
            self._load.send(1 / 3)
            self._load.wait_until_called()
            meanwhile(broker)
            self._load.send(1 / 3)
            self._load.wait_until_called()
        return f"{self._recovered(broker)}, the leader of {role} partition {partition}"

    def _stop_under_load(self, broker, fraction):
        """It first lets the workers get over the last fault, so that every partition is committing."""
        self._load.trickle_until_called()
        self._load.send(fraction / 3)
        self._load.send_during(broker.stop, fraction * 2 / 3)

    def _victim(self):
        self._load.send()
        return self._rng.choice(self._cluster.brokers)

    def _recovered(self, broker):
        self._cluster.wait_until_in_sync()
        self._cluster.spread_leaders()
        return f"broker {broker.node_id}"
