"""What the process that forks the tests' workers loads before the first."""

import fetchline.cli.main
import fetchline.cli.worker
import fetchline.worker.monitored  # noqa: F401
from fetchline.pages.verdict.signals import precompile

precompile()
