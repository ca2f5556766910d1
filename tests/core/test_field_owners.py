"""Each field of a job is assigned only in the module that `Job` names above it."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import fetchline
from fetchline.core.state.job_rows import Job

SOURCE = Path(fetchline.__file__).parent
# Other types share some of a job's field names. Any variable that is not listed here is taken for a job.
NOT_JOBS = {
    "self",
    "outcome",
    "breaker",
    "ending",
    "cancel",
    "status",
    "crawl",
    "watch",
    "page",
    "row",
    "request",
}


def declared_owners():
    owners, owner = {}, None
    for line in inspect.getsource(Job).splitlines():
        if named := re.fullmatch(r"    # Assigned in (\S+\.py)\.", line):
            owner = f"core/{named[1]}"
        elif (field := re.match(r"    (\w+): ", line)) and field[1] in Job.__struct_fields__:
            owners[field[1]] = owner
    return owners


def assigned_fields(source):
    """The fields of jobs that the source assigns. `setattr` with a name that is not a literal gives "*"."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(target, field, ast.Store() | ast.Del()):
                pass
            case ast.Call(ast.Name("setattr"), [target, name, _]):
                field = name.value if isinstance(name, ast.Constant) else "*"
            case _:
                continue
        if field in (*Job.__struct_fields__, "*") and ast.unparse(target) not in NOT_JOBS:
            yield field


def assignments():
    """Every (module, field) of the core, and of any other module that imports the job's row."""
    sources = {path.relative_to(SOURCE).as_posix(): path.read_text() for path in SOURCE.rglob("*.py")}
    return {
        (module, field)
        for module, source in sources.items()
        if module.startswith("core/") or "core.state.job_rows" in source
        for field in assigned_fields(source)
    }


def test_every_field_but_the_rows_name_has_an_owner():
    owners = declared_owners()
    assert set(owners) == set(Job.__struct_fields__) - {"name"}
    assert all((SOURCE / owner).is_file() for owner in owners.values())


def test_no_field_is_assigned_outside_its_owner():
    owners, found = declared_owners(), assignments()
    assert ("core/jobs/attempts.py", "attempts") in found
    assert {(module, field) for module, field in found if owners.get(field) != module} == set()


def test_a_job_has_no_method_that_assigns_its_fields():
    nodes = ast.walk(ast.parse(inspect.getsource(Job)))
    assert not [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]


@pytest.mark.parametrize(
    "source",
    [
        "job.polls = 1",
        "job.polls += 1",
        "x, other.polls = 1, 2",
        "message.new.polls = 1",
        "setattr(job, 'polls', 1)",
    ],
)
def test_each_way_to_assign_a_field_is_noticed(source):
    assert list(assigned_fields(source)) == ["polls"]
