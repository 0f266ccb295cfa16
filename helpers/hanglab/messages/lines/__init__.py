"""Every kind of line that hanglab recognises, by who writes it. Rules use them as `lines.NAME`."""

# ruff: noqa: F403
from hanglab.messages.lines.c10d import *
from hanglab.messages.lines.launchers import *
from hanglab.messages.lines.nccl_errors import *
from hanglab.messages.lines.nccl_ras import *
from hanglab.messages.lines.nccl_setup import *
from hanglab.messages.lines.nccl_watchdog import *
from hanglab.messages.lines.python import *
from hanglab.messages.lines.resources import *
from hanglab.messages.lines.sockets import *
