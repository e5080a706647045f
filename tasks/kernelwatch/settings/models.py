"""A model is named by a function that runs it and returns its output."""

from typing import Any

from pydantic import Field, model_validator

from kernelwatch.ops import Op
from kernelwatch.support.functions import FunctionName, FunctionText
from kernelwatch.support.records import Section


class ModelTable(Section):
    function: FunctionText
    name: str | None = Field(default=None, pattern=r"^[\w.+=-]+$")
    ops: list[str] | None = Field(default=None, min_length=1)
    keep_exact: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _may_be_only_a_function(cls, table: Any) -> Any:
        return {"function": table} if isinstance(table, str) else table

    @property
    def label(self) -> str:
        return self.name or FunctionName.parse(self.function).attribute

    def takes(self, op: Op) -> bool:
        """By default, the attention that can stand in for PyTorch's, and the user's own kernels."""
        if self.ops:
            return op.name in self.ops
        return bool(op.capturing.exact or (op.reference and not op.reference.startswith("kernelwatch.")))
