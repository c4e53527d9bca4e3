"""The `leaktop` command."""

import signal
import sys
from pathlib import Path

from leaktop import _native


def main() -> int:
    # Python's handler would only raise once the command has returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    demo = Path(__file__).with_name("demo") / "stored_outputs.py"
    return _native.main(["leaktop", *sys.argv[1:]], Path(sys.executable), demo)


if __name__ == "__main__":
    sys.exit(main())
