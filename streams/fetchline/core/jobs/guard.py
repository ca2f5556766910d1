"""Attributes an unexpected exception to the job that was being handled."""

from fetchline.core.state.job_rows import Job
from fetchline.errors import FetchlineError


class JobFault(Exception):
    """The core raised an exception while it handled one job.

    The engine cannot be used again. The ledger creates a new one, which ends the job as `internal.error`.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(f"the core failed on job {job.name}")
        self.job, self.key = job.name, job.key


class JobGuard:
    """A context manager that turns an unexpected exception into a JobFault for its job.

    Put only that job's own work inside it. An exception outside any guard stops the worker, because ending a
    job would not cure it. Errors of the disk or the stored format are never a job's fault.
    """

    __slots__ = ("_job",)

    def __init__(self, job: Job) -> None:
        self._job = job

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, FetchlineError | OSError | JobFault):
            raise JobFault(self._job) from error
