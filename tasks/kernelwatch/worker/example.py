"""Calls a user's example, which gives the keywords of a call."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from kernelwatch.worker.redirecting import OnCpu

Keywords = dict[str, Any]


class ExampleError(Exception):
    pass


def sizes_taken(example: Callable[..., object]) -> dict[str, int]:
    """Its parameters whose defaults are sizes."""
    parameters = inspect.signature(example).parameters.items()
    return {name: each.default for name, each in parameters if type(each.default) is int and each.default > 0}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The caller's generators are left as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def calls_of(example: Callable[..., object], sizes: Mapping[str, int], seed: int) -> list[Keywords]:
    try:
        with seeded(seed), torch.enable_grad(), nullcontext() if torch.cuda.is_available() else OnCpu():
            given = example(**sizes)
    except (Exception, SystemExit) as error:
        raise ExampleError(f"the example raised {type(error).__name__}: {error}") from error
    calls: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not calls or not all(isinstance(call, Mapping) and all(isinstance(key, str) for key in call) for call in calls):
        raise ExampleError(f"the example gave {type(given).__name__}; return a dict of keywords, or a list of them")
    return [dict(call) for call in calls]
