"""Rules for readable code that ruff cannot check."""

import ast
from collections import defaultdict

import pytest

from ..rig import ROOT

PACKAGES = ("analyzers", "collectors", "core", "kernels", "manifests", "tools")
CONDITIONS = (ast.Compare, ast.BoolOp)
QUESTIONS = ("bool", "any", "all", "isinstance", "startswith", "endswith")


def trees(*folders):
    for folder in folders:
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield path.relative_to(ROOT), ast.parse(path.read_text())


def is_condition(node):
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).rpartition(".")[2] in QUESTIONS
    name = ast.unparse(node).rpartition(".")[2]
    return isinstance(node, CONDITIONS) or name.startswith(("is_", "has_", "with_"))


def multiplies_text_by_a_condition(node):
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    if not is_product or not is_condition(node.right):
        return False
    is_text = isinstance(node.left, ast.Constant) and isinstance(node.left.value, str | bytes)
    return is_text or isinstance(node.left, ast.JoinedStr | ast.List | ast.Tuple)


def splats_a_tuple(node):
    arguments = node.args if isinstance(node, ast.Call) else []
    return any(
        isinstance(arg, ast.Starred) and isinstance(arg.value, ast.Tuple) for arg in arguments
    )


def names_a_variable_one(node):
    if isinstance(node, ast.arg):
        return node.arg == "one"
    return isinstance(node, ast.Name) and node.id == "one"


RULES = {
    multiplies_text_by_a_condition: '", clipped" * (scale < 1)',
    splats_a_tuple: "Stall(*(start, end), name)",
    names_a_variable_one: "[one.name for one in runs]",
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_no_code_breaks_the_rule(rule):
    assert any(map(rule, ast.walk(ast.parse(RULES[rule]))))
    places = [
        f"{path}:{node.lineno}"
        for path, tree in trees(*PACKAGES, "tests")
        for node in ast.walk(tree)
        if rule(node)
    ]
    assert places == []


def test_no_two_public_classes_have_one_name():
    paths = defaultdict(list)
    for path, tree in trees(*PACKAGES):
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                paths[node.name].append(str(path))
    assert {name: found for name, found in paths.items() if len(found) > 1} == {}
