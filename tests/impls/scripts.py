import multiprocessing
import os
import runpy
import sys
from pathlib import Path


def _run(script, folder):
    os.chdir(folder)
    sys.argv = [str(script), "--here"]
    runpy.run_path(str(script), run_name="__main__")


def status_of(script):
    """From the fork server, which saves importing torch."""
    process = multiprocessing.get_context("forkserver").Process(target=_run, args=(script, Path.cwd()))
    process.start()
    process.join()
    return process.exitcode
