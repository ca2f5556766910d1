"""A step gives way to the event loop, or limits its work, whatever its inputs."""

from fetchline.core.calls import CallKind, RobotsRead
from fetchline.core.domains import robots_rules
from fetchline.core.domains.robots import rules_for
from fetchline.core.jobs.scheduler import MAX_TURNS_PER_STEP
from fetchline.core.step import Received


def rejections_by_step(partition, robots_txt, jobs):
    rules = RobotsRead(rules_for(robots_txt.encode(), "fetchline"))
    core = partition(lambda call: rules if call.kind is CallKind.ROBOTS else None, robots=True)
    for number in range(jobs):
        core.send(f"https://shop.test/private/{number}")
    core.run(1)
    assert [outcome.reason.code for _, outcome in core.outcomes] == ["policy.robots"] * jobs
    return [len(batch.outcomes) for batch in core.batches]


def test_a_large_robots_txt_is_compiled_once_for_all_its_jobs(partition, monkeypatch):
    compiled, compile_rules = [], robots_rules.CompiledRules
    monkeypatch.setattr(robots_rules, "CompiledRules", lambda text: compiled.append(1) or compile_rules(text))
    lines = "".join(f"Disallow: /%E3%83%84%E3%83%84/{number}\n" for number in range(10_000))
    steps = rejections_by_step(partition, f"User-agent: *\n{lines}Disallow: /private", 300)
    assert len(compiled) == 1 and max(steps) <= MAX_TURNS_PER_STEP


def test_rules_that_are_costly_to_match_are_spread_over_steps(partition):
    lines = "".join(f"Disallow: /*x{number}\n" for number in range(20_000))
    assert max(rejections_by_step(partition, f"User-agent: *\n{lines}Disallow: /private", 10)) <= 3


def test_the_core_yields_after_each_input(partition):
    core = partition(lambda call: None)
    core.run(0)
    records = [Received("fetch.requests", 0, offset, None, b"https://shop.test/") for offset in range(50)]
    routed = [
        core.engine.progress.positions.get("requests", {}).get(0)
        for _ in core.engine.begin_step(0, records, (), ())
    ]
    assert set(routed) >= set(range(1, 51))
