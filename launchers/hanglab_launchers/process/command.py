"""The keeper's task for `hanglab watch`: become the user's command."""

import errno
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any


def run_command(parameters: dict[str, Any], scratch: Path) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    program, *arguments = parameters["command"]
    try:
        os.execvp(program, [program, *arguments])
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run itself
            os.execv("/bin/sh", ["sh", shutil.which(program) or program, *arguments])
        print(f"hanglab: can't run {program!r}: {error.strerror}. Check its #! line.", file=sys.stderr)
        return 127 if error.errno == errno.ENOENT else 126
