"""The worker process's main loop."""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import sysconfig
import threading
import warnings
from multiprocessing import parent_process, set_start_method
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from kernelwatch.calls.making.functions import distrust_stale_bytecode
from kernelwatch.calls.making.internals import TRITON_JIT, key_kernels_by_their_values
from kernelwatch.calls.making.interpreter import interpret_without_a_gpu
from kernelwatch.ops.registry import get_kernel
from kernelwatch.plan.messages import CaptureBroke, CaseRequest, Job, Refused, SampleRequest, YardstickRequest
from kernelwatch.sources.installing import hide_what_was_dropped
from kernelwatch.support.after_import import when_imported
from kernelwatch.support.errors import UsageError
from kernelwatch.support.stacks import ASKING_SIGNAL, latest_stack_file, noting_stacks, stack_file
from kernelwatch.worker.extensions import compile_through_launcher
from kernelwatch.worker.session import CaptureError, Session

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(job: Job, connection: Connection, log: Path) -> None:
    gc.freeze()  # Collecting over all that torch has made would slow every import here.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Even while native code holds the GIL.
    _send_output_to(log)
    if parent := parent_process():  # One that was not forked has none, and has its group already.
        os.setpgid(0, 0)  # Whatever the kernel forks is then stopped with this process.
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    os.chdir(job.folder)
    first = sorted(job.sources.items(), key=lambda item: item[0] != job.kernel)
    sys.path[:0] = [str(source.folder) for _, source in first]
    for source in job.laid_over:
        hide_what_was_dropped(source)
    sys.path.append(str(job.folder))
    # torch looks for ninja on the PATH, and `make run` or a service starts us from an environment that is not active.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    distrust_stale_bytecode()
    when_imported(TRITON_JIT, key_kernels_by_their_values)
    compile_through_launcher()
    job.settings.load_folders()
    if all(op.reference and not op.stand_in for op in get_kernel(job.kernel).ops):
        interpret_without_a_gpu(when_imported)
    set_start_method("fork", force=True)  # Or each lock that a library makes is reported as leaked when we are killed.
    warnings.filterwarnings("ignore", message=".*deterministic.*")
    torch.set_grad_enabled(False)

    session = Session(job, connection)
    if session.device.type == "cpu":
        _keep_freed_memory()
        gc.set_threshold(100_000)  # Importing torch's compiler and tracing make many objects that all stay.
        torch.set_num_threads(1)  # Sums then round alike on any number of cores, and hashes agree.
    else:
        torch.zeros(1, device=session.device)  # A GPU that cannot even start is no case's failure.
    session.report_environment()
    while True:
        request = connection.recv()
        try:
            with noting_stacks(latest_stack_file(log)):
                answer = _answer(session, request)
            connection.send(answer)
        except CaptureError:
            connection.send(CaptureBroke())
        except UsageError as error:
            connection.send(Refused(str(error)))


def _answer(session: Session, request: CaseRequest | SampleRequest | YardstickRequest) -> object:
    if isinstance(request, CaseRequest):
        return session.run(request)
    return session.sample(request.seconds) if isinstance(request, SampleRequest) else session.yardstick()


def _keep_freed_memory() -> None:
    """Small cases would spend a third of their time on page faults, for tensors that the last one just freed."""
    for parameter, value in ((_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**28)):
        ctypes.CDLL(None).mallopt(parameter, value)


def _send_output_to(log: Path) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout = sys.stderr = os.fdopen(descriptor, "w", buffering=1, errors="replace")
    stack = os.open(stack_file(log), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    faulthandler.enable(stack)
    faulthandler.register(ASKING_SIGNAL, stack)


def _exit_with_parent(parent: BaseProcess) -> None:
    """A check that is killed must not leave this process holding the GPU."""
    parent.join()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _connection = Connection(int(sys.argv[1]))
    serve(_connection.recv(), _connection, Path(sys.argv[2]))
