#!/usr/bin/env python3
"""Film a real `leaktop demo` in tmux, and write the film as an animated SVG for the README."""

import argparse
import html
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COLUMNS, ROWS = 106, 28
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8, 16, 14
FRAME_SECONDS = 0.25
PATIENCE_SECONDS = 60
PAPER, INK = "#11151a", "#d9dfe7"
CAPTION_COLOUR = "#e2b341"
BARS, RULE = "▁▂▃▄▅▆▇█", "─"
KEY, KEY_CAPTION = "d", "pressing  d"


def colour_of(index: int) -> str:
    """A colour of the fixed part of the 256-colour palette, which is all that the screen uses."""
    cube = ((index - 16) // size % 6 for size in (36, 6, 1))
    levels = [8 + 10 * (index - 232)] * 3 if index >= 232 else [level and 55 + 40 * level for level in cube]
    return "#" + bytes(levels).hex()


@dataclass(frozen=True)
class Pen:
    """How a cell is drawn."""

    colour: str = INK
    background: str = PAPER
    bold: bool = False
    dim: bool = False
    reverse: bool = False

    def after(self, sequence: str) -> "Pen":
        """Apply the parameters of one SGR escape sequence."""
        pen, codes = self, (int(code or 0) for code in sequence.split(";"))
        for code in codes:
            if code in (38, 48):
                _, colour = next(codes), colour_of(next(codes))
                pen = replace(pen, colour=colour) if code == 38 else replace(pen, background=colour)
            elif code in (39, 49):
                pen = replace(pen, colour=INK) if code == 39 else replace(pen, background=PAPER)
            elif code in (1, 2, 7):
                pen = replace(
                    pen, bold=pen.bold or code == 1, dim=pen.dim or code == 2, reverse=pen.reverse or code == 7
                )
            elif code == 0:
                pen = Pen()
        return pen


@dataclass(frozen=True)
class Frame:
    """The screen with its escape sequences, and what the user is doing."""

    screen: str
    caption: str


class Camera:
    """A tmux server of its own, with the demo in its one pane."""

    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self.frames: list[Frame] = []

    def tmux(self, *arguments: str) -> str:
        """Run a command of this server."""
        command = ["tmux", "-u", "-f", "/dev/null", "-S", str(self.socket), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    def film(self, seconds: float, until: str = "", caption: str = "") -> None:
        """Film for some seconds, and on until a text is on the screen."""
        started = time.monotonic()
        for count in itertools.count(1):
            screen = self.tmux("capture-pane", "-p", "-e", "-N")
            if screen.strip():
                self.frames.append(Frame(screen, caption))
            time.sleep(max(0, started + count * FRAME_SECONDS - time.monotonic()))
            if count * FRAME_SECONDS >= seconds and until in screen:
                return
            if count * FRAME_SECONDS > PATIENCE_SECONDS:
                sys.exit(f"the screen never showed {until!r}:\n{screen}")


def shoot(binary: Path) -> list[Frame]:
    """Let the default scenario leak, press the key, and watch memory fall."""
    with tempfile.TemporaryDirectory() as folder:
        camera = Camera(Path(folder) / "tmux")
        size = ["-x", str(COLUMNS), "-y", str(ROWS)]
        camera.tmux("new-session", "-d", *size, "env", "-u", "NO_COLOR", str(binary), "demo")
        try:
            # The first frame stands for the film wherever it does not play, so it must show training.
            camera.film(0, until="steady")
            camera.frames.clear()
            camera.film(5, until="LEAK")
            camera.film(0.5, caption=KEY_CAPTION)
            camera.tmux("send-keys", KEY)
            camera.film(1, caption=KEY_CAPTION)
            camera.film(4, until="reclaimed")
        finally:
            camera.tmux("kill-server")
    return camera.frames


def cells(screen: str) -> Iterator[list[tuple[Pen, str]]]:
    """Give the cells of each row. A pen carries over from row to row."""
    pen = Pen()
    for line in screen.splitlines():
        row = []
        for sequence, character in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if character:
                row.append((pen, character))
            else:
                pen = pen.after(sequence)
        yield row


def outline(shapes: str, x: int) -> str:
    """Outline bars and rules, which fonts would draw with gaps."""
    path = ""
    for character, group in itertools.groupby(shapes):
        width = len(list(group)) * CELL_WIDTH
        height = 1 if character == RULE else CELL_HEIGHT * (BARS.index(character) + 1) // len(BARS)
        bottom = CELL_HEIGHT // 2 + 1 if character == RULE else CELL_HEIGHT
        path += f"M{x} {bottom}v-{height}h{width}v{height}z"
        x += width
    return path


def draw_row(row: list[tuple[Pen, str]]) -> str:
    """Draw one row at the top of the picture."""
    parts, column = [], 0
    for (pen, is_shape), group in itertools.groupby(row, lambda cell: (cell[0], cell[1] in BARS + RULE)):
        text = "".join(character for _, character in group)
        x, column = column * CELL_WIDTH, column + len(text)
        paint = f'fill="{PAPER if pen.reverse else pen.colour}"' + (' opacity=".6"' if pen.dim else "")
        if (behind := pen.colour if pen.reverse else pen.background) != PAPER:
            parts.append(f'<path d="M{x} 0H{column * CELL_WIDTH}v{CELL_HEIGHT}H{x}z" fill="{behind}"/>')
        if is_shape:
            parts.append(f'<path d="{outline(text, x)}" {paint}/>')
            continue
        weight = ' font-weight="700"' if pen.bold else ""
        for words in re.finditer(r"\S+( \S+)*", text):
            place = f'x="{x + words.start() * CELL_WIDTH}" y="12" textLength="{len(words[0]) * CELL_WIDTH}"'
            parts.append(f"<text {place} {paint}{weight}>{html.escape(words[0])}</text>")
    return "".join(parts)


def draw_caption(caption: str) -> str:
    """Draw a label over the first chart, where a rising leak leaves room."""
    box = f'<rect x="88" y="84" width="136" height="30" rx="6" fill="{CAPTION_COLOUR}"/>'
    return f'{box}<text x="156" y="104" text-anchor="middle" font-weight="700" fill="{PAPER}">{caption}</text>'


def animate(frames: list[Frame]) -> str:
    """Lay the frames out as a strip that moves behind a window. Equal rows are drawn once."""
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, ROWS * CELL_HEIGHT + 2 * MARGIN
    rows: dict[str, int] = {}
    strip = []
    for index, frame in enumerate(frames):
        numbers = [rows.setdefault(draw_row(row), len(rows)) for row in cells(frame.screen)]
        uses = "".join(f'<use href="#r{number}" y="{y * CELL_HEIGHT}"/>' for y, number in enumerate(numbers))
        caption = draw_caption(frame.caption) if frame.caption else ""
        strip.append(f'<g transform="translate({index * width + MARGIN} {MARGIN})">{uses}{caption}</g>')
    count = len(frames)
    style = (
        "text{font-family:ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:13px}"
        "path{shape-rendering:crispEdges}"
        f"@keyframes film{{from{{transform:translateX(0)}}to{{transform:translateX(-{count * width}px)}}}}"
        f"#strip{{transform:translateX(-{(count - 1) * width}px)}}"
        "@media(prefers-reduced-motion:no-preference)"
        f"{{#strip{{animation:film {count * FRAME_SECONDS}s steps({count}) infinite}}}}"
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>leaktop demo: a leak climbs, d is pressed, and memory falls</title>",
        f"<style>{style}</style>",
        "<defs>",
        *(f'<g id="r{number}">{row}</g>' for row, number in rows.items()),
        "</defs>",
        f'<rect width="{width}" height="{height}" rx="8" fill="{PAPER}"/>',
        f'<svg width="{width}" height="{height}"><g id="strip">',
        *strip,
        "</g></svg></svg>\n",
    ]
    return "\n".join(lines)


def main() -> None:
    """Film the binary that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/leaktop")
    parser.add_argument("--output", type=Path, default=ROOT / "assets/demo.svg")
    options = parser.parse_args()
    if not shutil.which("tmux"):
        parser.error("filming needs tmux; install it")
    if not options.binary.is_file():
        parser.error(f"there is no {options.binary}; build it, or name another with --binary")
    options.output.write_text(animate(shoot(options.binary.resolve())), encoding="utf-8")


if __name__ == "__main__":
    main()
