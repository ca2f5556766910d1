import pytest
from structlog.testing import capture_logs

from fetchline.fetchers.direct.spool import NEVER_SPILLED_BYTES, MemoryBudget, Spool
from fetchline.fetchers.failure import FetchError


def test_a_temporary_file_that_cannot_be_written_is_logged_with_its_cause(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with capture_logs() as logs, pytest.raises(FetchError):
        Spool(MemoryBudget(0)).write(bytes(NEVER_SPILLED_BYTES + 1))
    (line,) = logs
    assert line["event"] == "spool_failed" and "No such file or directory" in line["cause"]
