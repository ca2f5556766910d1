from types import SimpleNamespace

from fetchline.demo.drill import Drill
from fetchline.demo.mirror import MirrorChange, MirrorDemo
from fetchline.demo.providers import GenericMock
from fetchline.demo.sites import DemoSites


async def test_the_drill_finds_a_lost_a_doubled_and_a_wrong_outcome():
    async with DemoSites() as sites, GenericMock() as provider:
        drill = Drill(sites, provider)
        outcomes = [
            SimpleNamespace(id=name, state="accepted", reason=None) for name in ("good", "good", "consent")
        ]
        faults = list(drill.faults(outcomes, []))
    assert faults[:3] == [
        "good has 2 outcomes, not one",
        "slow has 0 outcomes, not one",
        "consent should have ended as rejected content.consent",
    ]
    assert "the breaker should have opened, probed and closed; its events were []" in faults


async def test_the_mirror_demo_finds_a_false_change_and_a_stale_page():
    async with DemoSites() as sites:
        mirror = MirrorDemo(sites)
        stale = {f"/{path}": text for path, text in sites.manual.items()}
        mirror.edit_site()
        fresh = {f"/{path}": text for path, text in sites.manual.items()}
    changes = [*mirror.FIRST_CHANGES, *mirror.LATER_CHANGES]
    assert list(mirror.faults(changes, fresh)) == []
    (fault,) = mirror.faults([*changes, MirrorChange("/usage", "changed")], fresh)
    assert "/usage changed" in fault.partition("it wrote")[2]
    assert list(mirror.faults(changes, stale)) == [
        f"the mirror of {path} differs from the site" for path in ("/descaling", "/install", "/recall")
    ]
