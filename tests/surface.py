"""Describes what programs can rely on, in a form that a later release's description must contain.

At each release: python tests/surface.py tests/data/release-COMMIT/surface.json MODULE:NAME...
"""

import inspect
import json
import pkgutil
import runpy
import sys
from enum import Enum
from importlib.metadata import distribution
from pathlib import Path

import typer

REPOSITORY = Path(__file__).parents[1]
_SCHEMA_FACTS = ("default", "type", "enum", "const")


def missing(recorded, found, place=""):
    """Each thing in `recorded` that `found` lacks or has changed. A list may grow at its end."""
    if isinstance(recorded, list) and isinstance(found, list):
        recorded, found = dict(enumerate(recorded)), dict(enumerate(found))
    if not (isinstance(recorded, dict) and isinstance(found, dict)):
        return [] if recorded == found else [f"{place} was {recorded!r}, and is {found!r}"]
    return [
        problem
        for key, value in recorded.items()
        for problem in (missing(value, found[key], f"{place}/{key}") if key in found else [f"{place}/{key} is gone"])
    ]


def as_json(value):
    return json.loads(json.dumps(value, default=str))


def as_set(names):
    return dict.fromkeys(names, True)


def commands(command=None):
    from kernelwatch.cli import app

    command = command or typer.main.get_command(app)
    described = {"arguments": [], "flags": {}}
    for each in command.params:
        facts = {"required": each.required, "default": each.default, "repeats": each.multiple or each.nargs == -1}
        if each.param_type_name == "argument":
            described["arguments"].append(facts)
        else:
            described["flags"] |= dict.fromkeys(each.opts, facts | {"takes a value": not each.is_flag})
    return as_json(described | {name: commands(each) for name, each in getattr(command, "commands", {}).items()})


def settings():
    from kernelwatch.ops.registry import all_kernels
    from kernelwatch.settings import Settings

    def facts(schema):
        listed = {name: schema[name] for name in _SCHEMA_FACTS if name in schema}
        return listed | ({"enum": as_set(schema["enum"])} if "enum" in schema else {})

    tables = {}
    for kind in (Settings, *(kernel.options for kernel in all_kernels().values())):
        schema = kind.model_json_schema()
        for table in filter(None, (schema, *schema.get("$defs", {}).values())):  # Any JSON value has an empty one.
            keys = {key: facts(each) for key, each in table.get("properties", {}).items()}
            tables[table["title"]] = keys or facts(table)
    return tables


def kernels():
    from kernelwatch.ops.registry import all_kernels
    from kernelwatch.plan import all_cases
    from kernelwatch.settings import Settings

    return {
        name: {
            "slots": {slot.name: slot.default for slot in kernel.slots},
            "cases": {case.id: case.definition for case in all_cases(Settings(), name)},
        }
        for name, kernel in all_kernels().items()
    }


def dags(folder=REPOSITORY / "dags"):
    return {
        dag.dag_id: {
            "schedule": dag.schedule,
            "params": {name: dag.params.get_param(name).value for name in dag.params},
            "tasks": {task.task_id: as_set(sorted(task.downstream_task_ids)) for task in dag.tasks},
            "assets": [asset.name for task in dag.tasks for asset in task.outlets],
        }
        for dag in (runpy.run_path(str(path))["dag"] for path in sorted(folder.glob("*.py")))
    }


def routes():
    from kernelwatch_airflow.links import URL_PREFIX
    from kernelwatch_airflow.plugin.routes import app

    return {
        URL_PREFIX + path: {
            method: as_set(p["name"] for p in each.get("parameters", ())) for method, each in at.items()
        }
        for path, at in app.openapi()["paths"].items()
    }


def packaging():
    installed = distribution("kernelwatch")
    return {
        "extras": as_set(installed.metadata.get_all("Provides-Extra")),
        "entry points": {f"{point.group} {point.name}": point.value for point in installed.entry_points},
    }


def python_name(name):
    """A class's or function's parameters, in order, and a class's public members."""
    value = pkgutil.resolve_name(name)
    if inspect.isclass(value) and issubclass(value, Enum):
        return {member.name: member.value for member in value}
    if inspect.isclass(value) and issubclass(value, Exception):
        return {"caught as": as_set(kind.__name__ for kind in value.__mro__)}
    if hasattr(value, "model_fields"):
        return {"fields": as_set(value.model_fields)}
    described = {"parameters": _parameters(value)}
    if inspect.isclass(value):
        own = (member for member in vars(value) if not member.startswith("_"))
        described["members"] = {m: _parameters(f) if inspect.isfunction(f := getattr(value, m)) else [] for m in own}
    return described


def _parameters(function):
    return [
        str(each.replace(annotation=each.empty))
        for each in map(_stable, inspect.signature(function).parameters.values())
    ]


def _stable(parameter):
    """A default that is a function prints its address."""
    return parameter.replace(default=...) if inspect.isfunction(parameter.default) else parameter


PARTS = (commands, settings, kernels, dags, routes, packaging)

if __name__ == "__main__":
    described = {part.__name__: part() for part in PARTS}
    described["names"] = {name: python_name(name) for name in sys.argv[2:]}
    Path(sys.argv[1]).write_text(json.dumps(described, indent=1) + "\n")
