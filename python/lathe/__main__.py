"""The `lathe` command, which the package holds as a program of its own."""

import os
import signal
import sys

from lathe import prefix


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    command = os.path.join(prefix(), "bin", "lathe")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
