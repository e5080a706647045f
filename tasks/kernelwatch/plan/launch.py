"""What a launcher and the check that it starts agree on."""

import re

from pydantic import ValidationError

from kernelwatch.results import Problem, Running
from kernelwatch.support.errors import UsageError

TERMINATION_LOG_VARIABLE = "KERNELWATCH_TERMINATION_LOG"
NODE_VARIABLE = "KERNELWATCH_NODE"
COMPILER_LAUNCHER_VARIABLE = "KERNELWATCH_COMPILER_LAUNCHER"
ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL_S3"


def check_arguments(kernel: str, store: str, run: str, target: str, number: int) -> list[str]:
    return ["check", kernel, "--store", store, "--attempt", f"{run}/{target}/{number}"]


def parse_attempt(text: str) -> tuple[str, str, int]:
    if not (match := re.fullmatch(r"([\w-]+)/([\w-]+)/(\d+)", text)):
        raise UsageError(f"write --attempt {text} as RUN/TARGET/N")
    return match[1], match[2], int(match[3])


def parse_termination_message(text: str | None) -> Problem | None:
    try:
        return Problem.model_validate_json(text or "")
    except ValidationError:
        return None


def case_in_termination_message(text: str | None) -> Running | None:
    """While it has no problem to tell, a check keeps there the case that it is in."""
    try:
        return Running.model_validate_json(text or "")
    except ValidationError:
        return None
