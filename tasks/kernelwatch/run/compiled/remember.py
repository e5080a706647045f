"""Stands in for a C++ or CUDA compiler, and reuses an object that the same command made from the same text.

    python remember.py OBJECTS SCRATCH_PREFIX COMPILER ARGUMENT...

The preprocessor runs every time, as does any command that makes no object, such as a link. So nothing rests on
files' times, or on what an earlier night found on the include path. It imports only the standard library.

Not ccache, which in each of its modes hands back some stale objects: its key may miss a `.cu` file's host code, a
header that shadows another, or a flag that a variable or a wrapper script adds.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_NAMING_OUTPUT = ("-o", "-MF", "--dependency-output")
_ASKING_FOR_OUTPUT = ("-c", "-MD", "-MMD", "--generate-dependencies-with-compile")
# A response file, this machine's processor, a precompiled header, a profile, or output besides the object.
_UNSEEN = re.compile(
    r"""[\s=,"']@|\s-optf\b|--options-file|[=\s]native\b|-include-pch|-f(auto-)?profile"""
    r"|\s--?keep\b|-save-temps|-fdump-|-fstack-usage|-coverage|-gsplit-dwarf"
)
_UNSEEN_IN_TEXT = (b".incbin", b"#pragma GCC pch_preprocess")
_TEMPORARY_NAME = re.compile(r"tmpxft_[0-9a-f]+_[0-9a-f]+|/cc\w{6}\.|-[0-9a-f]{6}\.")  # Of nvcc, gcc and clang.


def key_of(command: list[str]) -> str | None:
    """None if more than this can see may decide the object, or if the object is not all that the command makes."""
    words = [
        word
        for before, word in zip(["", *command], command, strict=False)
        if before not in _NAMING_OUTPUT and word not in _NAMING_OUTPUT + _ASKING_FOR_OUTPUT
    ]
    is_cuda = any(word.endswith(".cu") for word in words)
    # A dry run shows the flags that a variable or a wrapper script adds, and the programs that would get them.
    dry_run = subprocess.run([*words, "-c", "--dryrun" if is_cuda else "-###"], capture_output=True, text=True)
    steps = _TEMPORARY_NAME.sub("", dry_run.stderr)
    if dry_run.returncode or _UNSEEN.search(" ".join([*words, steps])):
        return None
    # nvcc's -E shows only the device's side, and its -M lists the host's headers too.
    with tempfile.TemporaryFile() as text:
        flags = ["-E"] if is_cuda else ["-E", "-fpch-preprocess"]
        preprocessing = subprocess.Popen([*words, *flags], stdout=text, stderr=subprocess.DEVNULL)
        rule = subprocess.run([*words, "-M"], capture_output=True, text=True)
        if preprocessing.wait() or rule.returncode:
            return None
        text.seek(0)
        preprocessed = text.read()
    if any(mark in preprocessed for mark in _UNSEEN_IN_TEXT):
        return None
    headers = shlex.split(rule.stdout.partition(":")[2].replace("\\\n", " ").replace("$$", "$"))
    named = [part for word in words[1:] for part in re.split("[=,]", word) if Path(part).is_file()]
    programs = filter(None, map(shutil.which, {*words, *steps.replace('"', "").split()}))
    digest = hashlib.sha256(repr((Path.cwd(), command, steps)).encode() + preprocessed)
    for path in sorted({*headers, *named, *programs}):
        digest.update(os.fsencode(path) + hashlib.sha256(Path(path).read_bytes()).digest())
    return digest.hexdigest()


def _key_if_any(command: list[str]) -> str | None:
    try:
        return key_of(command)
    except (OSError, ValueError):
        return None


def main(objects: str, scratch_prefix: str, *arguments: str) -> int:
    command = list(arguments)
    # What is built from a scratch folder has another path each night.
    is_lasting_object = "-c" in command and "-o" in command[:-1] and not any(scratch_prefix in word for word in command)
    if not (is_lasting_object and (key := _key_if_any(command))):
        os.execvp(command[0], command)
    output, kept = command[command.index("-o") + 1], Path(objects, f"{key}.o")
    if kept.exists():
        shutil.copyfile(kept, output)
        return 0
    status = subprocess.call(command)
    if status == 0 and _key_if_any(command) == key:  # Or a file changed meanwhile.
        shutil.copyfile(output, draft := kept.with_suffix(f".{os.getpid()}.draft"))
        draft.replace(kept)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
