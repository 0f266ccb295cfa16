"""Runs a hook once a module has been imported, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from .guard import guarded

_hooks: dict[str, Callable[[Any], None]] = {}


def after_import(name: str, hook: Callable[[Any], None]) -> None:
    if name in sys.modules:
        with guarded:
            hook(sys.modules[name])
        return
    if not _hooks:
        sys.meta_path.insert(0, _Finder)
    _hooks[name] = hook


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        for finder in sys.meta_path:
            find = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find(name, path, target) if find and finder is not _Finder else None
            if spec and spec.loader:
                spec.loader = _Loader(spec.loader, _hooks[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, hook: Callable[[Any], None]) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        with guarded:
            self._hook(module)
