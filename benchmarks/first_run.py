"""Times `make run` in a fresh clone, install included, with empty caches of pip's and uv's.

python benchmarks/first_run.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

with tempfile.TemporaryDirectory() as scratch:
    clone, seconds = Path(scratch, "kernelwatch"), []
    subprocess.run(["git", "clone", "--quiet", Path(__file__).resolve().parents[1], clone], check=True)
    variables = os.environ | {"PIP_CACHE_DIR": f"{scratch}/pip", "UV_CACHE_DIR": f"{scratch}/uv"}
    for target in ("setup", "run"):
        started = time.monotonic()
        subprocess.run(["make", target], cwd=clone, env=variables, check=True, stdout=sys.stderr)
        seconds.append(time.monotonic() - started)
    print(f"`make setup` took {seconds[0]:.0f} s, and then `make run` {seconds[1]:.0f} s: {sum(seconds):.0f} s in all")
