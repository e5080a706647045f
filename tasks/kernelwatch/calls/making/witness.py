"""Sees a call being made: records what is measured, and tells the kernel's faults from other trouble."""

import errno
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from .internals import InternalsError

# CUDA's own words. Extensions and Triton pass them on with no code or type to test.
_HARDWARE_FAULT = re.compile(r"uncorrectable (ECC|NVLink) error")


class KernelFaultError(Exception):
    """The function under test went wrong in a way that leaves nothing to compare."""

    def __init__(self, fault: str, message: str) -> None:
        super().__init__(message)
        self.fault = fault

    @property
    def could_be_refusal(self) -> bool:
        return self.fault == "exception" and not isinstance(self.__cause__, SystemExit | ImportError)


class NotTheKernelError(Exception):
    """The card, the disk or a peer went wrong while the function under test was running."""


class NeedsGpuError(NotTheKernelError):
    """This machine lacks a GPU for the call. That says nothing of the kernel."""


class Witness(ABC):
    device: torch.device
    disturbed: set[str]
    """The parts of torch's global state that the function has changed, in this call or an earlier one."""
    circumstance = ""
    """What a way of calling did to get the outputs that are judged, if the case does not say."""
    passes_on: tuple[type[Exception], ...] = ()
    """Further errors that are not the kernel's, though they come out of its call."""

    @abstractmethod
    def gate(self, name: str, value: float, limit: float, fault: str = "mismatch", where: str = "") -> None:
        """Record a measurement that must not exceed its limit."""

    def entered(self, inside: bool) -> None:  # noqa: B027
        """Hears when the kernel's code begins and ends."""

    def answered(self, seconds: float) -> None:  # noqa: B027
        """Hears how long a call took that was waited for."""

    def fit_to_show(self, message: str) -> str:
        return message

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def device_works(self) -> bool:
        """An illegal access poisons the CUDA context for good."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True

    @contextmanager
    def in_kernel(self, fault: str = "exception") -> Iterator[None]:
        """Whatever raises, crashes or hangs in here is the kernel's failure. Elsewhere it is our error."""
        self.synchronize()
        self.entered(True)
        dtype, device, grad = torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()
        try:
            yield
            self.synchronize()
        except (KernelFaultError, NotTheKernelError, InternalsError, torch.OutOfMemoryError, MemoryError):
            raise
        except self.passes_on:
            raise
        except (Exception, SystemExit) as error:
            first_line = ""
            with suppress(Exception):  # Even this runs the kernel's code.
                first_line = str(error).strip().partition("\n")[0]
            first_line = self.fit_to_show(first_line)
            if _HARDWARE_FAULT.search(first_line):
                raise NotTheKernelError(f"the card failed: {first_line}") from error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise NotTheKernelError(f"the disk is full: {first_line}") from error
            message = f"{type(error).__name__}: {first_line}"
            raise KernelFaultError(fault if self.device_works() else "crash", message) from error
        finally:
            # Left as the function set them, these would change the reference and every later case.
            torch.set_default_dtype(dtype)
            torch.set_grad_enabled(grad)
            if torch.get_default_device() != device:
                torch.set_default_device(None)
            self.entered(False)
