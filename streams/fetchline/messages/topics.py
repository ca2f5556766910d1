"""The names of a deployment's topics, groups and transactional ids."""


class Names:
    """Derives every Kafka name that a deployment uses from its `kafka.topic_prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.requests = f"{prefix}.requests"
        self.control = f"{prefix}.control"
        self.accepted = f"{prefix}.accepted"
        self.rejected = f"{prefix}.rejected"
        self.events = f"{prefix}.events"
        self.breakers = f"{prefix}.breakers"
        self.watches = f"{prefix}.watches"
        self.pages = f"{prefix}.pages"
        self.polls = f"{prefix}.polls"
        self.jobs = f"{prefix}.jobs"
        self.state = f"{prefix}.state"
        self.layout = f"{prefix}.layout"
        self.workers_group = f"{prefix}.workers"
        self.intake_group = f"{prefix}.intake"

    def transactional_id(self, partition: int) -> str:
        return f"{self.prefix}.ledger.{partition}"

    def role(self, topic: str) -> str:
        """A topic's name without the prefix."""
        return topic[len(self.prefix) + 1 :]
