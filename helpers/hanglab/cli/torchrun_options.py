"""Lets `hanglab run` take every option of the installed torchrun, in any spelling that torchrun takes.

The usual ones are declared in run.py, because asking torchrun costs an import of torch.
"""

import json
import subprocess
import sys
from functools import cache
from typing import Any

from typer.core import TyperCommand

from hanglab.model.errors import HanglabError, require

IMPORT_LIMIT = 300.0
_LIST_OPTIONS = """
import json
from torch.distributed.run import get_args_parser
actions = get_args_parser()._option_string_actions
print(json.dumps({text: [one.dest.replace("_", "-"), one.nargs != 0] for text, one in actions.items()}))
"""


class RunCommand(TyperCommand):
    """Leaves the undeclared options in `context.meta`, as "flags" with values and "switches" without."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        declared = {
            text: not getattr(parameter, "is_flag", False)
            for parameter in self.get_params(ctx)
            for text in (*parameter.opts, *parameter.secondary_opts)
        }
        flags, switches = ctx.meta["flags"], ctx.meta["switches"] = dict[str, str](), list[str]()
        ours, rest = [], list(args)
        while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
            text, value = _split(rest.pop(0))
            name, takes_value = (text, declared[text]) if text in declared else _look_up(text)
            if takes_value and value is None:
                if not rest:
                    raise HanglabError(f"{text} needs a value. `torchrun --help` says which.")
                value = rest.pop(0)
            if value is not None and not takes_value:
                raise HanglabError(f"{text} takes no value. Leave out the = and what follows it.")
            if name in declared:
                ours += [name] if value is None else [name, value]
            elif value is None:
                switches.append(name[2:])
            else:
                flags[name[2:]] = value
        return super().parse_args(ctx, [*ours, *rest])


def _split(word: str) -> tuple[str, str | None]:
    """Such as --tee=3, and -t3."""
    text, equals, value = word.partition("=")
    if equals or word.startswith("--") or len(word) == 2:
        return text, value if equals else None
    return word[:2], word[2:]


def _look_up(text: str) -> tuple[str, bool]:
    """The option's full name, and whether it takes a value. torchrun takes any prefix that is unique."""
    options = _torchrun_options()
    found = {options[text]} if text in options else {options[one] for one in options if one.startswith(text)}
    if len(found) != 1:
        could_be = f"It could be {' or '.join(sorted(name for name, _ in found))}." if found else ""
        remedy = could_be or "See `hanglab run --help`; the script's own options go after its name."
        raise HanglabError(f"Neither hanglab nor torchrun has the option {text}. {remedy}")
    return found.pop()


@cache
def _torchrun_options() -> dict[str, tuple[str, bool]]:
    require("Running a job", "torch")
    try:
        command = [sys.executable, "-P", "-c", _LIST_OPTIONS]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=IMPORT_LIMIT, check=True)
        listed = json.loads(answer.stdout.splitlines()[-1])
    except (subprocess.SubprocessError, ValueError, IndexError):
        raise HanglabError("Can't ask torchrun for its options. `hanglab doctor` checks torch.") from None
    return {text: (f"--{name}", takes_value) for text, (name, takes_value) in listed.items()}
