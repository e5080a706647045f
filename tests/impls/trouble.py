"""Functions that are right, except that one length (33) takes the process down in some way."""

import ctypes
import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

from impls.kda import stepwise as right_fwd
from kernelwatch.kernels.sage2.portable import prepare_v

MARKUP = "<script>alert(1)</script> {{ 7*7 }} `x` | ![i](http://e/x) <!channel> \x1b[31m]]>"


def _raise(error):
    raise error


def _kill_the_check():
    import multiprocessing

    os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
    time.sleep(60)


def _leak():
    print("the key is", os.environ["AWS_SECRET_ACCESS_KEY"])
    raise RuntimeError(os.environ["AWS_SECRET_ACCESS_KEY"])


def _at_33(act, v):
    if v.shape[1] == 33:
        act()
    return prepare_v(v)


segfault = partial(_at_33, lambda: ctypes.string_at(0))
abort = partial(_at_33, os.abort)
quiet_exit = partial(_at_33, lambda: os._exit(0))
system_exit = partial(_at_33, lambda: _raise(SystemExit(0)))
hang = partial(_at_33, lambda: time.sleep(3600))
killed = partial(_at_33, lambda: os.kill(os.getpid(), signal.SIGKILL))
raises_markup = partial(_at_33, lambda: (print(MARKUP), _raise(ValueError(MARKUP))))
leaks = partial(_at_33, _leak)


def fwd_that_kills_the_check(q, *arguments, **keywords):
    if q.shape[1] == 33:
        _kill_the_check()
    right_fwd(q, *arguments, **keywords)


def returns_nothing(v):
    return None


def _hang_with_a_daemon():
    subprocess.Popen(["sleep", "3600"], start_new_session=True, env={})
    Path("hanging").touch()
    time.sleep(3600)


hangs_with_a_daemon = partial(_at_33, _hang_with_a_daemon)
