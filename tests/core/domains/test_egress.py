"""A fault of our own proxy or resolver makes jobs wait, and is the operator's."""

from fetchline.core.calls import CallKind, Failed, RobotsRead
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted

DOWN = Failed(Code.EGRESS, "cannot connect to the proxy")


def statuses(core):
    return [(alert.status, alert.owner) for alert in core.alerts("egress_failing")]


def test_jobs_outlast_an_outage_with_one_alert_and_no_attempt_or_breaker_spent(partition):
    def answer(call):
        if core.now < 5000:
            return DOWN
        return RobotsRead("") if call.kind is CallKind.ROBOTS else accepted(call.url, "page")

    core = partition(answer, robots=True)
    for number in range(20):
        core.send(f"https://site-{number % 4}.test/{number}")
    core.run(5061)
    assert [(o.state, o.attempts, o.history) for _, o in core.outcomes] == [("accepted", 1, [])] * 20
    assert statuses(core) == [("firing", "operator"), ("cleared", "operator")]
    assert core.alerts("breaker_open") == []
    assert len(core.calls) < 4 * (5000 / 60 + 20)


def test_a_job_whose_deadline_passes_names_the_operator(partition):
    core = partition(lambda call: DOWN)
    core.send(deadline_s=30)
    core.run(300)
    reason = core.only_outcome()[1].reason
    assert (reason.code, reason.owner, reason.exhausted) == (Code.EGRESS, "operator", "deadline")
    assert reason.detail.startswith(DOWN.detail)
    assert [status for status, _ in statuses(core)] == ["firing", "cleared"]


def test_the_alert_clears_after_a_restart_that_mends_the_fault_and_not_before(partition):
    core = partition(lambda call: DOWN if core.now < 300 else accepted(call.url, "page"))
    core.send()
    for until_s in (100, 300):
        core.run(until_s)
        core.restart()
        assert [status for status, _ in statuses(core)] == ["firing"]
    core.run(400)
    assert [status for status, _ in statuses(core)] == ["firing", "cleared"]


def test_a_brief_fault_raises_no_alert(partition):
    core = partition(lambda call: DOWN if core.now < 2 else accepted(call.url, "page"))
    core.send()
    core.run(10)
    assert (core.only_outcome()[1].state, statuses(core)) == ("accepted", [])


def test_a_robots_txt_that_the_proxy_may_have_refused_is_soon_asked_for_again(partition):
    def answer(call):
        return RobotsRead("", is_doubtful=True) if call.kind is CallKind.ROBOTS else accepted(call.url, "")

    core = partition(answer, robots=True)
    for until_s in (30, 70, 71):
        core.send()
        core.run(until_s)
    assert core.times_of("robots") == [0, 70]
