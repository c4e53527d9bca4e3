"""Python's own ways of asking for the keyboard and of ending, under the command."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

LEAKTOP = str(Path(sys.executable).with_name("leaktop"))
ENTER_SCREEN, LEAVE_SCREEN = "\x1b[?1049h", "\x1b[?1049l"


class Terminal:
    def __init__(self, folder, *command):
        self.fd, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        environment = os.environ | {"TERM": "xterm"}
        words = ["env", "--default-signal", "setsid", "--ctty", *map(str, command)]
        self.process = subprocess.Popen(words, cwd=folder, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.unread = b""

    def reads(self, *texts):
        """Waits for each text in turn."""
        for text in map(str.encode, texts):
            while text not in self.unread:
                assert select.select([self.fd], [], [], 300)[0], f"no {text!r} in {self.unread[-2000:]!r}"
                self.unread += os.read(self.fd, 1 << 16)
            self.unread = self.unread.split(text, 1)[1]
        return self

    def types(self, keys):
        os.write(self.fd, keys.encode())
        return self


@pytest.fixture
def watch_on_screen(run):
    terminals = []

    def start(source):
        terminals.append(Terminal(run.folder, LEAKTOP, "run", "--report", "report.json", run.write(source)))
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.process.terminate()
        os.close(terminal.fd)
        terminal.process.wait()


def test_getpass_input_and_the_debugger_get_the_keyboard(run, watch_on_screen):
    terminal = watch_on_screen("""
        import getpass, pathlib
        answers = [getpass.getpass("Token: "), input("Overwrite? ")]
        for step in range(30):
            learn(model(torch.randn(4, 8)).square().mean())
        breakpoint()
        pathlib.Path("answers").write_text(" ".join(answers))
    """)
    terminal.reads(LEAVE_SCREEN, "Token: ").types("secret\r").reads("Overwrite? ").types("yes\r")
    terminal.reads("(Pdb) ").types("answers.append(str(step))\r").reads("append", "(Pdb) ").types("c\r")
    terminal.reads(ENTER_SCREEN, "FINISHED").types("q").reads("finished after")
    assert terminal.process.wait() == 0
    assert (run.folder / "answers").read_text() == "secret yes 29"


def test_a_program_that_answers_a_stop_with_an_error_was_stopped(run, watch_on_screen):
    terminal = watch_on_screen("""
        import sys
        try:
            kept = []
            while True:
                kept.append(model(torch.randn(4, 8)).square().mean())
                learn(model(torch.randn(4, 8)).square().mean())
        except KeyboardInterrupt:
            sys.exit(1)
    """)
    terminal.reads("growing").types("qs").reads("stopped after")
    assert terminal.process.wait() == 1
    assert json.loads((run.folder / "report.json").read_text())["ended"] == "stopped"


def test_a_spawned_rank_that_exits_with_an_error_has_failed_and_its_peer_was_stopped(run):
    script = run.write("""
        import sys, time

        def work(rank, both):
            for _ in range(5):
                learn(model(torch.randn(4, 8)).square().mean())
            both.wait()
            time.sleep(600 * rank)
            sys.exit(4)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, (torch.multiprocessing.get_context("spawn").Barrier(2),), nprocs=2)
    """)
    report = run.watched(script, code=1).report
    assert sorted(process["ended"] for process in report["processes"]) == ["failed", "stopped"]
