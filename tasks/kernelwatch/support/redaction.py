"""Keeps credentials out of logs, results and reports."""

import os
import re

MASK = "***"
EXTRA_NAMES_VARIABLE = "KERNELWATCH_SECRET_NAMES"

_SECRET_NAME = re.compile(r"SECRET|PASSWORD|PASSWD|(^|_)TOKEN$|CREDENTIAL|(ACCESS|API)_KEY|^AIRFLOW_CONN_", re.I)
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 8  # Masking "1" or "true" would shred the log and hide nothing.
_FRACTION = re.compile(r"(?<![\w./])-?(\d+\.\d*([eE][-+]?\d+)?|\d+[eE][-+]\d+)(?![\w.]*/)")
_INTEGER = re.compile(r'(?<![\w./-])(?<!", line )-?\d+(?![\w/])')
_LISTS_VALUES = re.compile(r"(tensor|array)\(|(?<!Size\()\[-?\d")
_declared: set[str] = set()


def withhold_values(text: str) -> str:
    """For what a function prints while it holds a user's tensors. Even integers may be their bits."""
    return _INTEGER.sub(MASK, _FRACTION.sub(MASK, text))


def withhold_values_in_error(message: str) -> str:
    """An error's integers are sizes, which its reader needs, unless it lists values."""
    return withhold_values(message) if _LISTS_VALUES.search(message) else _FRACTION.sub(MASK, message)


def treat_as_secret(variable: str) -> None:
    _declared.add(variable)


def is_secret_name(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def redact(text: str) -> str:
    """Mask the values of secret-looking environment variables, and credentials in URLs."""
    extra = _declared.union(os.environ.get(EXTRA_NAMES_VARIABLE, "").split(","))
    secrets = {
        value.strip()
        for name, value in os.environ.items()
        if name != EXTRA_NAMES_VARIABLE and (name in extra or is_secret_name(name))
    }
    for value in sorted(secrets, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, MASK)
    return _URL_CREDENTIALS.sub(MASK, text)
