"""`python -m triton_san.isolation FOLDER COMMAND...` runs a command in the sandbox that FOLDER describes."""

import os
import signal
import sys
from pathlib import Path

from triton_san.isolation.sandbox import Sandbox

_USAGE_STATUS = 2

if __name__ == "__main__":
    try:
        Sandbox(Path(sys.argv[1])).enter()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which the command would inherit
            signal.signal(number, signal.SIG_DFL)
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"triton-san: {sys.argv[2]} was not run: {error}", file=sys.stderr)
        sys.exit(_USAGE_STATUS)
