"""Writes the JSON schemas of the files that other programs read: `python scripts/schemas.py docs/schemas`."""

import json
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from kernelwatch.support.records import Document, Record

FILES = {
    "result": ("kernelwatch.results:CheckResult", "What one check measured."),
    "report": ("kernelwatch.judging.model:Report", "The verdict on a run."),
    "call": ("kernelwatch.calls.files:CallFile", "The call.json of a saved call."),
    "alert": ("kernelwatch.alerts.channels:Message", "What a webhook is sent."),
}
_NUMBER = {"type": ["number", "string"], "pattern": "^(-?Infinity|NaN)$"}
_WIDTH = 160


class AsStored(GenerateJsonSchema):
    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_NUMBER)

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A setting hides its null from TOML, which has none, but a report still holds it."""
        found = super().default_schema(schema)
        if found.get("default", "") is None and isinstance(found.get("type"), str):
            found["type"] = [found["type"], "null"]
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(name: str, model: str, description: str) -> JsonSchemaValue:
    generated = resolve_name(model).model_json_schema(mode="serialization", schema_generator=AsStored)
    schema = json.loads(json.dumps(generated), object_hook=_with_number_by_name)
    definitions = schema.pop("$defs", {})
    for definition in definitions.values():
        definition.pop("title", None)  # It repeats the key.
    if "#/$defs/Number" in json.dumps([schema, definitions]):
        definitions["Number"] = _NUMBER
    head = {"$schema": AsStored.schema_dialect, "title": f"kernelwatch {name}", "description": description}
    return head | {key: value for key, value in schema.items() if key not in head} | {"$defs": definitions}


def _with_number_by_name(part: JsonSchemaValue) -> JsonSchemaValue:
    if part.get("pattern") != _NUMBER["pattern"]:
        return part
    return {"$ref": "#/$defs/Number"} | {key: value for key, value in part.items() if key not in _NUMBER}


def laid_out(value: Any, indent: str = "") -> str:
    """JSON with each short part on one line, so that a field is a line of a diff."""
    flat, inner = json.dumps(value), indent + "  "
    if not isinstance(value, dict) or len(indent + flat) <= _WIDTH:
        return flat
    members = ",\n".join(f"{inner}{json.dumps(key)}: {laid_out(each, inner)}" for key, each in value.items())
    return f"{{\n{members}\n{indent}}}"


def main(folder: Path) -> None:
    # A model copies its configuration when it is defined, so the models are imported only after this.
    for base in (Record, Document):
        base.model_config["use_attribute_docstrings"] = True
    for name, (model, description) in FILES.items():
        (folder / f"{name}.schema.json").write_text(laid_out(schema_of(name, model, description)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
