"""A worker's Python stack, which faulthandler writes when the process dies or is asked for it."""

import re
import signal
import traceback
from pathlib import Path

ASKING_SIGNAL = signal.SIGRTMAX - 3
"""One that a kernel's own code is unlikely to handle."""

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_HARNESS = str(Path(__file__).parents[1] / "harness")
_MOST_THREADS, _MOST_FRAMES = 3, 20


def stack_file(log: Path) -> Path:
    return log.with_suffix(".stack")


def readable(dump: str) -> str:
    """As a traceback has it, from the harness's last frame on. Threads that only idle are left out."""
    threads = [_FRAME.findall(part)[::-1] for part in dump.split("\n\n")]
    in_case = [frames for frames in threads if any(file.startswith(_HARNESS) for file, *_ in frames)]
    texts = []
    for frames in (in_case or threads)[:_MOST_THREADS]:
        start = max((index for index, (file, *_) in enumerate(frames) if file.startswith(_HARNESS)), default=0)
        if frames and frames[start][2] != "_exit_with_parent":
            shown = [(file, int(line), function, None) for file, line, function in frames[start:][-_MOST_FRAMES:]]
            texts.append("".join(traceback.format_list(shown)))
    return "  And in another thread:\n".join(texts).rstrip()
