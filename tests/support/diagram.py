"""Draws the job state machine into docs/architecture.md: python -m tests.support.diagram"""

import re
from pathlib import Path

from fetchline.core.jobs.states import TRANSITIONS, State

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def with_diagram(text):
    arrows = [f"    {state} --> {after}: {trigger}" for (state, trigger), after in TRANSITIONS.items()]
    diagram = "\n".join(["stateDiagram-v2", f"    [*] --> {State.PENDING}", *arrows])
    drawn, count = re.subn(r"stateDiagram-v2.*?\n```", f"{diagram}\n```", text, flags=re.DOTALL)
    assert count == 1
    return drawn


if __name__ == "__main__":
    PAGE.write_text(with_diagram(PAGE.read_text()))
