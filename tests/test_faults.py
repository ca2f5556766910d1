"""The registry of lasting faults."""

from structlog.testing import capture_logs

from fetchline.faults import LASTING_S, FaultKind, Faults


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_an_error_that_passes_is_only_counted():
    faults = Faults(clock := Clock())
    with capture_logs() as log:
        for _ in range(3):
            faults.report(FaultKind.INPUT_UNREADABLE, "t partition 0", "no leader")
            clock.now += LASTING_S
            faults.clear(FaultKind.INPUT_UNREADABLE, "t partition 0")
    assert (log, faults.lasting, faults.failures) == ([], [], {FaultKind.INPUT_UNREADABLE: 3})


def test_a_lasting_error_is_logged_once_with_its_latest_cause_and_then_cleared():
    faults = Faults(clock := Clock())
    with capture_logs() as log:
        for cause in ("first", "second", "third"):
            faults.report(FaultKind.INPUT_UNREADABLE, "t partition 0", cause)
            clock.now += LASTING_S
        assert faults.reason_not_ready == "t partition 0: third"
        faults.clear(FaultKind.INPUT_UNREADABLE, "t partition 0")
    assert [(line["event"], line.get("cause")) for line in log] == [
        ("input_unreadable", "second"),
        ("fault_cleared", None),
    ]
    assert faults.reason_not_ready is None


def test_one_long_attempt_is_lasting_and_a_fault_that_stops_no_work_leaves_the_worker_ready():
    faults = Faults(Clock())
    faults.report(FaultKind.HOUSEKEEPING_FAILING, "trimming", "timed out", took_s=LASTING_S)
    assert [fault.subject for fault in faults.lasting] == ["trimming"]
    assert faults.reason_not_ready is None


def test_a_fault_that_outlasts_an_outage_is_logged_after_it():
    faults = Faults(Clock())
    with capture_logs() as log:
        faults.muted = True
        faults.report(FaultKind.PARTITION_STALLED, "partition 1", "refused", took_s=LASTING_S)
        assert log == []
        faults.muted = False
        faults.report(FaultKind.PARTITION_STALLED, "partition 1", "denied")
    assert [line["cause"] for line in log] == ["denied"]
