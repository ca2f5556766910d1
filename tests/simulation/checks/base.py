"""What a check may listen to."""


class Violation(Exception):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, *details):
    if not holds:
        raise Violation(rule, " ".join(map(str, details)))


class Check:
    def __init__(self, run):
        self.run = run
        self.scenario = run.scenario
        self.history = run.history

    def committed(self, commit):
        """Kafka committed a transaction."""

    def heard(self, worker, batch):
        """A worker learnt that its transaction was committed."""

    def interrupted(self, error):
        """A ledger dropped its memory."""

    def rejoined(self, drained_s):
        """A worker has drained its submits for a rebalance."""

    def called(self, visit):
        """A call reached a site or a provider."""

    def answered(self, visit, result):
        """The reply set out. The worker may never get it."""

    def closed(self, visit):
        """A call's request ended, with its reply or without."""

    def admitted(self, worker, claim):
        """A page got the memory that it asked for."""

    def charged(self, provider, paid):
        """A provider took a new job."""

    def drained(self):
        """The faults have stopped, and there has been time for every job."""

    def finished(self):
        """Everything that is kept has had time to expire."""
