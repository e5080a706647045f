"""A worker's Python stack, which is written when the process dies, is asked for it, or takes long."""

import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ASKING_SIGNAL = signal.SIGRTMAX - 3
"""One that a kernel's own code is unlikely to handle."""

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_OURS = tuple(f"{Path(__file__).parents[1] / name}/" for name in ("worker", "calls"))
_MOST_THREADS, _MOST_FRAMES = 3, 20
_FIRST_SECONDS, _MOST_SECONDS = 0.5, 30


def stack_file(log: Path) -> Path:
    return log.with_suffix(".stack")


def latest_stack_file(log: Path) -> Path:
    return log.with_suffix(".latest")


@contextmanager
def noting_stacks(file: Path) -> Iterator[None]:
    """For a check that is killed with no warning. A signal would do without the GIL, but could disturb the kernel."""
    is_over = threading.Event()

    def note() -> None:
        pause = _FIRST_SECONDS
        while not is_over.wait(pause):
            with suppress(OSError):
                (draft := file.with_suffix(".draft")).write_text(_dump(), errors="replace")
                draft.replace(file)
            pause = min(2 * pause, _MOST_SECONDS)

    (thread := threading.Thread(target=note, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _dump() -> str:
    """As faulthandler writes it, in a fraction of the time."""
    return "\n".join(
        "".join(
            f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
            for frame, line in traceback.walk_stack(innermost)
        )
        for innermost in sys._current_frames().values()
    )


def readable(dump: str) -> str:
    """As a traceback has it, from our own last frame on. Threads that only idle are left out."""
    threads = [_FRAME.findall(part)[::-1] for part in dump.split("\n\n")]
    in_case = [frames for frames in threads if any(file.startswith(_OURS) for file, *_ in frames)]
    texts = []
    for frames in (in_case or threads)[:_MOST_THREADS]:
        start = max((index for index, (file, *_) in enumerate(frames) if file.startswith(_OURS)), default=0)
        if frames and frames[start][2] != "_exit_with_parent":
            shown = [(file, int(line), function, None) for file, line, function in frames[start:][-_MOST_FRAMES:]]
            texts.append("".join(traceback.format_list(shown)))
    return "  And in another thread:\n".join(texts).rstrip()
