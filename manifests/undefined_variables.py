"""Renders a Jinja template without knowing the values of its variables.

Each variable is a symbolic value, which remembers the expression that it came from. Where the
template prints such a value, the output gets a numbered placeholder. Where the template tests one,
the test counts as false at first, and the template is rendered again with that condition true.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from .expansion import MAX_CONDITIONS, MAX_EXPRESSIONS, PLACEHOLDER_FORMAT, Expansion

# Each key is the name of one of Python's special methods, without its underscores.
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
}
# Jinja and its sandbox look for these attributes on whatever a template calls.
_ATTRIBUTES_OF_CALLABLES = ("unsafe_callable", "alters_data", "jinja_pass_arg")


class _RenderState:
    """Decides the conditions for one rendering, and numbers the expressions of all renderings."""

    def __init__(self) -> None:
        self.index_by_expression: dict[str, int] = {}
        self.true_conditions: frozenset[str] = frozenset()
        # The keys are the conditions that this rendering has tested, in order.
        self.tested_conditions: dict[str, None] = {}

    def start_rendering(self, true_conditions: frozenset[str]) -> None:
        self.true_conditions = true_conditions
        self.tested_conditions = {}

    def decide(self, condition: str) -> bool:
        self.tested_conditions[condition] = None
        return condition in self.true_conditions

    def placeholder_for(self, expression: str) -> str:
        index = self.index_by_expression.setdefault(expression, len(self.index_by_expression))
        if index >= MAX_EXPRESSIONS:
            raise OverflowError(f"it has over {MAX_EXPRESSIONS:,} expressions")
        return PLACEHOLDER_FORMAT.format(index)


def _format_arguments(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    return ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])


def _make_symbolic_class(state: _RenderState) -> type[jinja2.Undefined]:
    """Returns the class that Jinja is to use for undefined variables, bound to this state."""

    class Symbolic(jinja2.Undefined):
        """A value that is not known. Its `repr` is the Jinja expression that gave it."""

        def __repr__(self) -> str:
            return str(self._undefined_name)

        def __str__(self) -> str:
            return state.placeholder_for(repr(self))

        def __bool__(self) -> bool:
            condition = repr(self)
            # `a != b` and `a == b` are one condition, so that they are never both true.
            if condition.startswith("(not "):
                return not state.decide(condition.removeprefix("(not ")[:-1])
            return state.decide(condition)

        def __iter__(self) -> Iterator[Any]:
            """A loop over an unknown list runs once or not at all, which is a condition too."""
            return iter([self[0]] if self else [])

        def __contains__(self, item: object) -> bool:
            return state.decide(f"({item!r} in {self!r})")

        def __getattr__(self, name: str) -> Any:
            if name.startswith("__") or name in _ATTRIBUTES_OF_CALLABLES:
                raise AttributeError(name)
            return Symbolic(name=f"{self!r}.{name}")

        def __getitem__(self, key: object) -> Any:
            return Symbolic(name=f"{self!r}[{key!r}]")

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return Symbolic(name=f"{self!r}({_format_arguments(args, kwargs)})")

        def __ne__(self, other: object) -> Any:
            return Symbolic(name=f"(not ({self!r} == {other!r}))")

    def add_operator(name: str, sign: str) -> None:
        def method(left: Any, right: Any) -> Any:
            return Symbolic(name=f"({left!r} {sign} {right!r})")

        setattr(Symbolic, f"__{name}__", method)
        setattr(Symbolic, f"__r{name}__", lambda right, left: method(left, right))

    for name, sign in _OPERATORS.items():
        add_operator(name, sign)
    return Symbolic


def _make_environment(state: _RenderState) -> SandboxedEnvironment:
    symbolic_class = _make_symbolic_class(state)

    def propagating_unknowns(function: Callable[..., Any], usage: str) -> Callable[..., Any]:
        """Wraps a filter or a test, so that `x | default(4)` or `x is defined` is unknown if x is.

        `usage` is what stands between the value and the arguments, such as "| default".
        """

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Jinja gives some functions its own context as a first argument.
            own_args = args[1:] if hasattr(function, "jinja_pass_arg") else args
            value, *further_args = own_args
            if any(isinstance(argument, symbolic_class) for argument in own_args):
                arguments = _format_arguments(further_args, kwargs)
                return symbolic_class(name=f"({value!r} {usage}({arguments}))")
            return function(*args, **kwargs)

        return wrapper

    environment = SandboxedEnvironment(undefined=symbolic_class, keep_trailing_newline=True)
    filters: dict[str, Any] = environment.filters
    tests: dict[str, Any] = environment.tests
    for name in filters:
        filters[name] = propagating_unknowns(filters[name], f"| {name}")
    for name in tests:
        tests[name] = propagating_unknowns(tests[name], f"is {name}")
    # `is undefined` must be the opposite of `is defined`. Unlike `not`, `!=` keeps it symbolic.
    is_defined = tests["defined"]
    tests["undefined"] = lambda value: is_defined(value) != True  # noqa: E712
    return environment


def render(text: str) -> Expansion:
    """Renders a template with all its conditions false, and once more for each condition.

    Each further rendering makes one condition true, together with those that had to be true for it
    to be tested at all. Other combinations are not tried, since there are exponentially many.
    """
    state = _RenderState()
    template = _make_environment(state).from_string(text)
    pending = deque([frozenset[str]()])
    all_conditions = set[str]()
    # The keys are the distinct texts, in order.
    texts: dict[str, None] = {}
    errors = []
    while pending:
        state.start_rendering(true_conditions=pending.popleft())
        try:
            texts[template.render()] = None
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            errors.append(error)
        for condition in state.tested_conditions:
            if condition not in all_conditions:
                all_conditions.add(condition)
                pending.append(state.true_conditions | {condition})
        if len(all_conditions) > MAX_CONDITIONS:
            raise OverflowError(f"it has over {MAX_CONDITIONS} conditions")
    if not texts:
        raise errors[0]
    return Expansion(
        texts=list(texts), expressions=list(state.index_by_expression), is_complete=not errors
    )
