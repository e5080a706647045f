"""`kernelwatch add`: declares a kernel whose function, reference and example are named."""

import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from kernelwatch.adding.declaring import Declaration, declare
from kernelwatch.calls.making.functions import resolve
from kernelwatch.calls.making.interpreter import interpret_without_a_gpu
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName, absolute_function


def declare_named(kernel: str, texts: dict[str, str], folder: Path) -> Declaration:
    """`texts` name the function, the reference and the example, as they were typed."""
    interpret_without_a_gpu()
    sys.path.append(str(Path.cwd()))
    names = {role: _name(role, text) for role, text in texts.items()}
    reference, example = _load("reference", names["reference"]), _load("example", names["example"])
    function, remarks = None, []
    try:
        function = _load("function", names["function"])
    except UsageError as error:
        # It may need a source, or a GPU. But a module that loads and lacks the name is a slip.
        if isinstance(error.__cause__, AttributeError | FileNotFoundError | None):
            raise
        remarks.append(f"Here, {error}")
    declaration = declare(kernel, names, function, reference, example, folder)
    return declaration._replace(remarks=remarks + declaration.remarks)


def _name(role: str, text: str) -> str:
    """A module that is one file in this folder is named by that file, since Airflow and pods start elsewhere."""
    try:
        name = absolute_function(text, Path.cwd())
    except ValueError as error:
        raise UsageError(f"--{role}: {error}") from error
    module, attribute, file = FunctionName.parse(name)
    here = None if file or "." in module else PathFinder.find_spec(module, [str(Path.cwd())])
    return f"{here.origin}:{attribute}" if here and here.origin and not here.submodule_search_locations else name


def _load(role: str, text: str) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = resolve(*FunctionName.parse(text))
    except (Exception, SystemExit) as error:
        raise UsageError(f"the {role} {text} does not load: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise UsageError(f"the {role} {text} cannot be called")
    return function
