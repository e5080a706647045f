"""`pip install ARGUMENTS`, done by uv, which is several times as fast but reads none of pip's configuration."""

import ast
import os
import subprocess
import sys
from pathlib import Path

_PIP = [sys.executable, "-m", "pip"]
_SECTIONS = ("global", "install", ":env:")  # Each overrides those before it.
_SPACED = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "constraint": "UV_CONSTRAINT"}
_SPACED |= {"trusted-host": "UV_INSECURE_HOST"}
_SINGLE = {"cert": "SSL_CERT_FILE", "timeout": "UV_HTTP_TIMEOUT", "default-timeout": "UV_HTTP_TIMEOUT"}
_HARMLESS = {"cache-dir", "config-file", "disable-pip-version-check", "no-input", "progress-bar", "root-user-action"}


def pip_options(listing: str) -> dict[str, str]:
    """From the output of `pip config list`."""
    entries = [line.partition("=")[::2] for line in listing.splitlines()]
    return {
        key.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in _SECTIONS
        for key, value in entries
        if key.startswith(f"{section}.")
    }


def uv_variables(options: dict[str, str]) -> dict[str, str] | None:
    """Variables, since a URL may hold a password. None if pip has an option that uv would not obey."""
    if options.keys() - {*_SPACED, *_SINGLE, "find-links", *_HARMLESS}:
        return None
    variables = {_SPACED[key]: " ".join(value.split()) for key, value in options.items() if key in _SPACED}
    variables |= {_SINGLE[key]: value for key, value in options.items() if key in _SINGLE}
    if "find-links" in options:
        variables["UV_FIND_LINKS"] = ",".join(options["find-links"].split())
    return variables | {"UV_INDEX_STRATEGY": "unsafe-best-match"}  # As pip does, it weighs all indexes alike.


def main(arguments: list[str]) -> int:
    constraints = ["--constraint", str(Path(__file__).parents[1] / "constraints.txt")]
    variables = uv_variables(pip_options(subprocess.check_output([*_PIP, "config", "list"], text=True)))
    if variables is None:
        return subprocess.call([*_PIP, "install", "--quiet", *constraints, *arguments])
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-config", *constraints, *arguments]
    failed = subprocess.call([*_PIP, "install", "--quiet", *constraints, "uv"])
    return failed or subprocess.call(uv, env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
