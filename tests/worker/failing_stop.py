"""`fetchline`, in which every ledger and one task fail while the worker stops."""

import sys

from fetchline.cli.main import main
from fetchline.errors import FetchlineError
from fetchline.ledger.ledger import Ledger
from fetchline.worker.topic_monitor import TopicMonitor


def fail_at_the_end(kind, error_class, message):
    run = kind.run

    async def failing_run(self):
        try:
            await run(self)
        finally:
            raise error_class(message)

    kind.run = failing_run


if __name__ == "__main__":
    fail_at_the_end(Ledger, FetchlineError, "the disk broke")
    fail_at_the_end(TopicMonitor, OSError, "the monitor broke")
    sys.exit(main())
