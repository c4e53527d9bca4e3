"""The user's source as syntax trees, parsed for one search and only as far as its time allows."""

import ast
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from leaktop import _cells, _roots
from leaktop._roots import Line

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Loop = ast.For | ast.AsyncFor | ast.While | ast.ListComp | ast.DictComp | ast.SetComp | ast.GeneratorExp

# However late it is, so many files are parsed. The likeliest come first.
_FEWEST_FILES = 2
_LARGEST_FILE = 400_000
_MARK = re.compile(rb"#.*leaktop:\s*ignore")
# The parser warns of unknown escapes, and the program would see that.
_ESCAPE = re.compile(rb"""\\([\\'"\r\n])|\\""")


class File:
    def __init__(self, name: str, text: bytes) -> None:
        self.name, self._lines = name, text.splitlines()
        try:
            self.nodes = list(ast.walk(ast.parse(_ESCAPE.sub(lambda found: found[0] if found[1] else b"_", text))))
        except (SyntaxError, ValueError, RecursionError):
            self.nodes = []
        self._parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (parent := self._parents.get(node)) is not None:
            yield parent
            node = parent

    def within_function(self, node: ast.AST) -> Iterator[ast.AST]:
        """The ancestors below the function that `node` is in."""
        for ancestor in self.ancestors(node):
            if isinstance(ancestor, Function):
                return
            yield ancestor

    def function_of(self, node: ast.AST) -> Function | None:
        return next((ancestor for ancestor in self.ancestors(node) if isinstance(ancestor, Function)), None)

    def statement_of(self, node: ast.AST) -> ast.AST:
        return next((each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt)), node)

    def at(self, line: int) -> ast.AST | None:
        """The innermost call, or else statement, that has this line."""
        found = [node for node in self.nodes if isinstance(node, ast.stmt | ast.Call) and line in lines_of(node)]
        return found[-1] if found else None

    def is_marked(self, node: ast.AST) -> bool:
        return any(_MARK.search(self._lines[line - 1]) for line in lines_of(self.statement_of(node)))

    def text_of(self, node: ast.expr) -> str | None:
        """The source of an expression that is on one line."""
        if node.lineno != node.end_lineno:
            return None
        return self._lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode(errors="replace")

    def with_replaced(self, node: ast.expr, text: str) -> str:
        """The line of such an expression, without its indentation, and with `text` in its place."""
        line = self._lines[node.lineno - 1]
        before, after = (
            part.decode(errors="replace") for part in (line[: node.col_offset], line[node.end_col_offset :])
        )
        return f"{before}{text}{after}".strip()


def lines_of(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), (getattr(node, "end_lineno", None) or -1) + 1)


def last_name(node: ast.AST) -> str | None:
    """`c` for `c`, `a.b.c` and `a.c()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


class Source:
    def __init__(self, is_users: Callable[[str], bool], seconds: float) -> None:
        self.is_users = is_users
        self.running = _roots.running_lines(is_users)
        self._names = list(
            dict.fromkeys([file for file, _ in self.running[::-1]] + sorted(_roots.users_files(is_users)))
        )
        self._seconds = seconds
        self._texts: dict[str, bytes] = {}
        self._files: dict[str, File] = {}

    def _text(self, name: str) -> bytes:
        if name not in self._texts:
            try:
                is_source = name.endswith(".py") or name.startswith("<ipython-") or Path(name).is_file()
                self._texts[name] = _cells.read(name) if is_source else b""
            except (OSError, ValueError):
                self._texts[name] = b""
        return self._texts[name]

    def file(self, name: str) -> File | None:
        has_time = self._seconds > 0 or len(self._files) < _FEWEST_FILES
        if name not in self._files and has_time and 0 < len(self._text(name)) <= _LARGEST_FILE:
            start = time.thread_time()
            self._files[name] = File(name, self._text(name))
            self._seconds -= time.thread_time() - start
        return self._files.get(name)

    def nodes(self, *words: str, near: list[Line] | None = None) -> Iterator[tuple[File, ast.AST]]:
        """All nodes of the files that have one of these words, beginning with the files of some lines."""
        for name in dict.fromkeys([file for file, _ in near or () if self.is_users(file)] + self._names):
            if any(word.encode(errors="replace") in self._text(name) for word in words) and (file := self.file(name)):
                yield from ((file, node) for node in file.nodes)

    def calls(self, *names: str) -> Iterator[tuple[File, ast.Call]]:
        found = self.nodes(*names)
        return ((file, node) for file, node in found if isinstance(node, ast.Call) and last_name(node) in names)

    def is_in_loop(self, line: Line) -> bool:
        file = self.file(line[0])
        node = file and file.at(line[1])
        return bool(file and node and any(isinstance(each, Loop) for each in file.within_function(node)))
