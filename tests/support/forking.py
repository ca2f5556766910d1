"""Starts workers from a process that has imported the worker already, which halves the cost of each.

They are real, separate processes. The tests of the commands still start theirs from scratch.
"""

import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
import time

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


class ForkedPython:
    """Runs what `python ARGUMENTS` would, and has the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, log_file, env):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log_file, env, os.getcwd()))
        self._process.start()
        self._polling = threading.Lock()
        self.pid = self._process.pid

    @property
    def returncode(self):
        with self._polling:
            return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        began_at = time.monotonic()
        while self.returncode is None:
            if timeout is not None and time.monotonic() > began_at + timeout:
                raise subprocess.TimeoutExpired("the worker", timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, log_file, env, folder):
    with open(log_file, "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__")
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
