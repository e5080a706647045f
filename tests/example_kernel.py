"""The examples of the docs."""

import re
from pathlib import Path

from services import REPOSITORY


def write_example(changes=(), package="rmsnorm_checks", source="docs/declarations.md"):
    """Into the current folder, with some texts replaced."""
    page = (REPOSITORY / source).read_text()
    for old, new in dict(changes).items():
        assert old in page
        page = page.replace(old, new)
    Path(package).mkdir(exist_ok=True)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page.replace("rmsnorm_checks", package), re.DOTALL):
        Path(name).write_text(code)
