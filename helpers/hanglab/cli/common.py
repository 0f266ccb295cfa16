"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hanglab.cli.outputs import output_option


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    GPU = "gpu"
    SHARED_GPU = "shared-gpu"


DeviceOption = Annotated[Device, typer.Option(help="gloo on the CPU, NCCL with a GPU a rank, or on one GPU.")]
JsonOption = Annotated[Path | None, output_option("--json", "Also write the result as JSON.")]
