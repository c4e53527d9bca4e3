"""`python -m leaktop.prepare` compiles the shim for this Python's torch, ahead of a run."""

from leaktop._shim import main

if __name__ == "__main__":
    main()
