"""A task makes every decision that depends on it, so no other code compares its name."""

import ast

import pytest
from conftest import REPOSITORY_ROOT

from mfbench.tasks.registry import list_task_names

# Old records lack the typed fields, so their migration has to derive them from the task's name.
EXEMPT_PATHS = ("mfbench/tasks/", "mfbench/experiment/migration.py")


def find_name_comparisons(source):
    """Return the lines that compare an expression about a task with a task's name."""
    line_numbers = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            operands = [node.left, *node.comparators]
        elif isinstance(node, ast.Match):
            operands = [node.subject, *(case.pattern for case in node.cases)]
        else:
            continue
        children = [child for operand in operands for child in ast.walk(operand)]
        has_name = any(
            isinstance(child, ast.Constant) and child.value in list_task_names()
            for child in children
        )
        # "rating" is also a column role and a value of `reg_per`.
        identifiers = [getattr(child, "id", "") or getattr(child, "attr", "") for child in children]
        has_task = any("task" in name.lower() or name == "get_name" for name in identifiers)
        if has_name and has_task:
            line_numbers.append(node.lineno)
    return line_numbers


@pytest.mark.parametrize(
    ("source", "is_violation"),
    [
        ('record.task == "ranking"', True),
        ('problem.get_name() not in ("rating", "graph")', True),
        ('"rating" in task_names', True),
        ('match task:\n  case "sensing": pass', True),
        ('self.reg_per == "rating"', False),
    ],
)
def test_name_comparisons_are_detected(source, is_violation):
    assert bool(find_name_comparisons(source)) == is_violation


def test_only_tasks_compare_task_names():
    paths = [path.relative_to(REPOSITORY_ROOT) for path in REPOSITORY_ROOT.glob("mfbench/**/*.py")]
    assert paths
    violations = [
        f"{path}:{line_number}"
        for path in paths
        if not path.as_posix().startswith(EXEMPT_PATHS)
        for line_number in find_name_comparisons((REPOSITORY_ROOT / path).read_text("utf-8"))
    ]
    assert violations == []
