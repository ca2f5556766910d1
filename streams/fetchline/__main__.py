"""Runs the command line as `python -m fetchline`."""

import sys

from fetchline.cli.main import main

sys.exit(main())
