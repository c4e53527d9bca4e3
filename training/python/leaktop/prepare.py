"""`python -m leaktop.prepare` compiles the shim for this Python's torch, ahead of a run."""

import sys

from leaktop._build._shim import SetupError, build, find_torch

if __name__ == "__main__":
    try:
        build(find_torch())
    except SetupError as error:
        sys.exit(f"leaktop: {error}")
