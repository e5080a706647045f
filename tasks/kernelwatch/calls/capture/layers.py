"""Knows which of a model's layers is running, and hands on the inputs of chosen linear layers."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

_HAS_ATTENTION_OF_ITS_OWN = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)


class Place(NamedTuple):
    layer: str
    step: int
    """How many calls the layer has made before."""

    def matches(self, glob: str) -> bool:
        """It is on LAYER or on LAYER@STEP, and may leave out the model's class, with which a layer's name begins."""
        layers, _, steps = glob.partition("@")
        is_layer = fnmatchcase(self.layer, layers) or fnmatchcase(self.layer.partition(".")[2], layers)
        return is_layer and fnmatchcase(str(self.step), steps or "*")

    def __str__(self) -> str:
        return f"{self.layer}@{self.step}"


class _Running(threading.local):
    def __init__(self) -> None:
        self.modules: list[torch.nn.Module] = []
        self.awaits_attention = False


class Layers:
    def __init__(
        self, linear: Sequence[str], on_linear: Callable[[torch.Tensor], None], on_unseen: Callable[[], None]
    ) -> None:
        """`on_unseen` hears of each of torch's attention layers that ran with no call that a capture could see."""
        self._patterns, self._on_linear, self._on_unseen = linear, on_linear, on_unseen
        self._names, self._chosen = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._roots: Counter[str] = Counter()
        self._running = _Running()
        self.unmatched = set(linear)

    @property
    def current(self) -> str | None:
        return self._names.get(self._running.modules[-1]) if self._running.modules else None

    @property
    def has_seen_any(self) -> bool:
        return bool(self._roots)

    @contextmanager
    def following(self) -> Iterator[None]:
        self._roots.clear()  # A model that is built anew for each pass keeps its name.
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._after, with_kwargs=True),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def saw_attention(self) -> None:
        self._running.awaits_attention = False

    def _enter(self, module: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling():
            return
        if module not in self._names:
            self._name_all_in(module)
        self._running.modules.append(module)
        if isinstance(module, _HAS_ATTENTION_OF_ITS_OWN):
            self._running.awaits_attention = True

    def _after(self, module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], _: object) -> None:
        if torch.compiler.is_compiling():
            return
        if module in self._chosen and (arguments or keywords):
            self._on_linear((*arguments, *keywords.values())[0])
        if self._running.awaits_attention and isinstance(module, _HAS_ATTENTION_OF_ITS_OWN):
            self.saw_attention()
            self._on_unseen()

    def _leave(self, module: torch.nn.Module, arguments: object, result: object) -> None:
        if not torch.compiler.is_compiling() and self._running.modules and self._running.modules[-1] is module:
            self._running.modules.pop()

    def _name_all_in(self, root: torch.nn.Module) -> None:
        """After its class, or for a module that a layer makes as it runs, after that layer."""
        label = type(root).__name__
        if self.current:
            label = f"{self.current}.{label}"
        else:
            self._roots[label] += 1
            label += f"-{self._roots[label]}" * (self._roots[label] > 1)
        for name, module in root.named_modules():
            whole = self._names.setdefault(module, f"{label}.{name}" if name else label)
            matching = {each for each in self._patterns if fnmatchcase(name, each) or fnmatchcase(whole, each)}
            if matching and hasattr(module, "in_features"):
                self._chosen[module] = True
                self.unmatched -= matching
