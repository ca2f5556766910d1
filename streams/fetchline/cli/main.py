"""The entry point: finds the command, and turns errors into one line and an exit code."""

import io
import os
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError

from fetchline.cli.screen import note
from fetchline.errors import FetchlineError

# Each command is imported only when it runs, so that a quick command does not load Faust.
COMMANDS = {
    "demo": "demo:demo",
    "run": "run:run",
    "broker": "broker:broker",
    "worker": "worker:worker",
    "submit": "submit:submit",
    "results": "results:results",
    "watch": "watch:watch",
    "unwatch": "watch:unwatch",
    "watches": "watches:watches",
    "topics": "topics:topics",
    "check": "check:check",
    "prune": "prune:prune",
    "providers": "providers:app",
    "job": "job:job",
    "jobs": "jobs:jobs",
    "domains": "domains:domains",
    "report": "report:report",
    "sample": "sample:sample",
    "pause": "control:pause",
    "resume": "control:resume",
    "cancel": "control:cancel",
    "redrive": "redrive:redrive",
}


def build_app() -> App:
    app = App(
        name="fetchline",
        help="Web retrieval as durable jobs on Apache Kafka: requests in, exactly one outcome out.",
        version=version("fetchline"),
        result_action="return_value",
    )
    for position, (name, target) in enumerate(COMMANDS.items()):
        app.command(f"fetchline.cli.{target}", name=name, sort_key=position)
    return app


def main() -> int:
    """Runs the command, and returns the exit code. A command returns its own, or None for success."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # pages may be in any language, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return build_app()(sys.argv[1:], exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        note(str(error))
        return 2
    except FetchlineError as error:
        note(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has closed the pipe, as `| head` does. Without this, the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
