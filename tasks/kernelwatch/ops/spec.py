"""A call's sizes and options, and the expressions over them in which an op is declared."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, fields, make_dataclass
from functools import cache
from types import CodeType
from typing import Any

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Spec:
    """An op makes its own subclass, with a field for each axis and plain argument.

    A kernel writes one by hand if a call has more to it than that. A field that keeps its default there is left out of
    a case's definition, so a new field keeps old history, and a default must never change.
    """

    @staticmethod
    def varied(chosen: dict[str, Any]) -> Fields:
        """The fields, from the sizes of the op's axes and what its options set."""
        return chosen

    @staticmethod
    def read(found: dict[str, Any], tensors: Mapping[str, Any]) -> Fields:
        """The fields, from what a saved call's shapes and keywords give. Raises `UnfitError` on a bad call."""
        return found

    @property
    def is_promised(self) -> bool:
        """False if the function may refuse a saved call of these sizes and options."""
        return True

    @property
    def is_too_slow_for_cpu(self) -> bool:
        """Besides a saved call whose tensors are simply too large."""
        return False

    def traits(self) -> dict[str, object]:
        """What joins or replaces the fields when a report tells failing cases from passing ones. None drops one."""
        return {}

    def __getitem__(self, name: str) -> Any:
        if not hasattr(self, name):
            raise KeyError(name)
        return getattr(self, name)


class _Made(Spec):
    def __reduce__(self) -> tuple[Any, ...]:
        """A worker is sent it, and cannot import its class."""
        return _remade, (dict(vars(self)),)


@cache
def spec_with(names: tuple[str, ...]) -> type[Spec]:
    return make_dataclass("Spec", names, bases=(_Made,), frozen=True)


def _remade(values: dict[str, Any]) -> Spec:
    return spec_with(tuple(values))(**values)


def field_names(kind: type[Spec]) -> list[str]:
    return [each.name for each in fields(kind)]


@cache
def _compiled(expression: str) -> CodeType:
    return compile(expression.strip() or "()", "<op>", "eval")


def names_in(expression: str) -> tuple[str, ...]:
    return _compiled(expression).co_names


def evaluate(expression: str, values: Any) -> Any:
    """`values` is a spec or a mapping. Only a kernel's own declaration is ever evaluated, and never a saved call."""
    return eval(_compiled(expression), {"__builtins__": {}}, values)


def dimensions_of(shape: str, values: Any = None) -> list[str]:
    """An expression for each. A shape may be `(...) if condition else (...)`; with no values, this takes the first."""
    parsed = _parsed(shape)
    if isinstance(parsed, list):
        return parsed
    condition, chosen, otherwise = parsed
    return dimensions_of(chosen if values is None or evaluate(condition, values) else otherwise, values)


@cache
def _parsed(shape: str) -> list[str] | tuple[str, str, str]:
    node = ast.parse(shape.strip() or "()", mode="eval").body
    if isinstance(node, ast.IfExp):
        return ast.unparse(node.test), ast.unparse(node.body), ast.unparse(node.orelse)
    return list(map(ast.unparse, node.elts if isinstance(node, ast.Tuple) else [node]))
