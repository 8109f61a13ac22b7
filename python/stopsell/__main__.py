"""The `stopsell` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's SIGINT handler would run only after the native call returned, so restore the default action.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["stopsell", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
