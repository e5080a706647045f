"""Keeps credentials out of logs, results and reports."""

import os
import re

MASK = "***"
EXTRA_NAMES_VARIABLE = "KERNELWATCH_SECRET_NAMES"

_SECRET_NAME = re.compile(r"SECRET|PASSWORD|PASSWD|(^|_)TOKEN$|CREDENTIAL|(ACCESS|API)_KEY|^AIRFLOW_CONN_", re.I)
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 8  # Masking "1" or "true" would shred the log and hide nothing.
_FRACTION = re.compile(r"(?<![\w./])-?(\d+\.\d*([eE][-+]?\d+)?|\d+[eE][-+]\d+)(?![\w.]*/)")


def withhold_values(text: str) -> str:
    """For what a function prints or raises while it holds a user's tensors."""
    return _FRACTION.sub(MASK, text)


def is_secret_name(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def redact(text: str) -> str:
    """Mask the values of secret-looking environment variables, and credentials in URLs."""
    extra = os.environ.get(EXTRA_NAMES_VARIABLE, "").split(",")
    secrets = {
        value
        for name, value in os.environ.items()
        if name != EXTRA_NAMES_VARIABLE and (name in extra or is_secret_name(name))
    }
    for value in sorted(secrets, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, MASK)
    return _URL_CREDENTIALS.sub(MASK, text)
