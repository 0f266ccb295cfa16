"""Finds the names of an optimizer's parameters, and which ranks the job says hold replicas of each."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

# By id, since a module of the user's need not be hashable. Hooks on a module itself would be saved with it.
modules: WeakValueDictionary[int, Any] = WeakValueDictionary()


def note_new_modules(module_py: Any) -> None:
    def note(module: Any, name: str, member: Any) -> None:
        if not sys.modules["torch"].compiler.is_compiling():
            modules[id(module)] = module

    @wraps(restore := module_py.Module.__setstate__)
    def note_copy(module: Any, state: Any) -> None:
        """deepcopy and pickle make a module without registering anything."""
        restore(module, state)
        note(module, "", None)

    module_py.Module.__setstate__ = note_copy
    module_py.register_module_module_registration_hook(note)
    module_py.register_module_parameter_registration_hook(note)


def wrappers_of(parameters: Sequence[Any]) -> list[Any]:
    """The DDP modules that hold any of them."""
    ddp, wanted = sys.modules["torch"].nn.parallel.DistributedDataParallel, set(map(id, parameters))
    every = (one for one in list(modules.values()) if isinstance(one, ddp) and "reducer" in vars(one))
    return [one for one in every if not wanted.isdisjoint(map(id, one.module.parameters()))]


def describe(parameters: Sequence[Any], reduced_on: Sequence[Any]) -> list[list[Any]]:
    """Each one's name, its shape, how it is shared, and among which ranks.

    `reduced_on` gives the members of the group on which the script itself reduced each one's gradient.
    """
    names, in_ddp = _names(), {}
    for wrapper in wrappers_of(parameters):
        members = sys.modules["torch"].distributed.get_process_group_ranks(wrapper.process_group)
        for name, parameter in wrapper.module.named_parameters():
            in_ddp[id(parameter)] = (
                ("own", None) if name in wrapper.parameters_to_ignore else ("ddp", members)
            )
    mesh = next((one.device_mesh for one in parameters if hasattr(one, "device_mesh")), None)
    is_fsdp = any(
        "FSDP" in type(one).__name__ or "FullySharded" in type(one).__name__ for one in modules.values()
    )
    rows = []
    for place, (parameter, reducers) in enumerate(zip(parameters, reduced_on, strict=True)):
        if id(parameter) in in_ddp:
            sharing = in_ddp[id(parameter)]
        elif hasattr(parameter, "device_mesh"):
            sharing = _on_mesh(parameter)
        elif mesh is not None and not is_fsdp:
            sharing = "beside-mesh", mesh.mesh.flatten().tolist()
        elif reducers:
            sharing = "reduced", reducers
        else:
            sharing = "own" if is_fsdp or id(parameter) not in names else "unknown", None
        rows.append([names.get(id(parameter), f"parameter {place}"), list(parameter.shape), *sharing])
    return rows


def _on_mesh(parameter: Any) -> tuple[str, list[int] | None]:
    mesh, here = parameter.device_mesh, parameter.device_mesh.get_coordinate()
    replicated = [placement.is_replicate() for placement in parameter.placements]
    if here is None or not any(replicated):
        return "own", None
    place = tuple(slice(None) if is_copied else at for is_copied, at in zip(replicated, here, strict=True))
    return "mesh", mesh.mesh[place].flatten().tolist()


def _names() -> dict[int, str]:
    every = list(modules.values())
    inner = {id(child) for module in every for child in vars(module).get("_modules", {}).values()}
    names: dict[int, str] = {}
    for root in every:
        if id(root) not in inner and "_modules" in vars(root):
            for name, parameter in root.named_parameters():
                names.setdefault(id(parameter), name.removeprefix("_orig_mod.").removeprefix("module."))
    return names
