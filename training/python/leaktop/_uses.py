"""What the user's source does with a holder: which line stores into it, and whether any reads or empties it."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from leaktop._keeper import SLOT, Store
from leaktop._paths import Spelling
from leaktop._roots import Line
from leaktop._source import File, Loop, Source, last_name, lines_of

_ADDS_ONE = ("append", "appendleft", "add", "insert", "put", "put_nowait", "setdefault")
ADDS = (*_ADDS_ONE, "extend", "extendleft", "update")
# What a plain number cannot do.
_NEEDS_TENSOR = {"torch", "stack", "cat", "item", "mean", "detach", "cpu", "numpy", "float", "tolist", "backward"}


class Use(NamedTuple):
    """One mention of the holder."""

    file: File
    # With its subscripts, and what that is a part of.
    node: ast.expr
    parent: ast.AST | None

    @property
    def method(self) -> ast.Call | None:
        """The call of one of its methods."""
        _, call, *_ = *self.file.ancestors(self.node), None, None
        return call if isinstance(call, ast.Call) and call.func is self.parent else None

    @property
    def assigned(self) -> ast.expr | None:
        """What it, or an entry of it, is given."""
        statement = self.file.statement_of(self.node)
        is_target = isinstance(getattr(self.node, "ctx", None), ast.Store)
        return (
            statement.value if is_target and isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) else None
        )


def uses(source: Source, spelling: Spelling, aliases: set[str], made: list[Line]) -> list[Use]:
    """`aliases` are the variables of running functions that have the same value."""
    found = []
    for file, node in source.nodes(spelling.name, *aliases, near=made):
        if isinstance(node, ast.Name) and node.id in (aliases if spelling.owners else {spelling.name, *aliases}):
            found.append(_with_subscripts(file, node, spelling.keys))
        elif isinstance(node, ast.Attribute) and node.attr == spelling.name and _may_be_owner(file, node, spelling):
            found.append(_with_subscripts(file, node, spelling.keys))
    return [use for use in found if use is not None]


def _may_be_owner(file: File, node: ast.Attribute, spelling: Spelling) -> bool:
    if last_name(node.value) not in ("self", "cls"):
        return bool(spelling.owners) or "in module" in spelling.where
    return any(isinstance(each, ast.ClassDef) and each.name in spelling.owners for each in file.ancestors(node))


def _with_subscripts(file: File, node: ast.expr, keys: list[str]) -> Use | None:
    """None if the subscripts lead to some other entry."""
    wanted = list(keys)
    while True:
        parent, call, *_ = *file.ancestors(node), None, None
        if isinstance(parent, ast.Subscript) and parent.value is node:
            node, key = parent, parent.slice
        elif wanted and isinstance(call, ast.Call) and call.func is parent and last_name(call) in ("setdefault", "get"):
            node, key = call, next(iter(call.args), node)
        else:
            return Use(file, node, parent)
        expected = wanted.pop(0) if wanted else None
        if expected and isinstance(key, ast.Constant) and type(key.value) is str and expected != f'["{key.value}"]':
            return None


def _depth(node: ast.AST) -> int:
    """How many subscripts a use has."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return 1 + _depth(node.func.value)
    return 1 + _depth(node.value) if isinstance(node, ast.Subscript) else 0


def mentions(node: ast.AST, name: str | None) -> bool:
    return any(last_name(each) == name for each in ast.walk(node))


class Feed(NamedTuple):
    """A use that stores something."""

    use: Use
    # The holder as it is spelled there, and the one thing that it is given.
    holder: ast.expr
    value: ast.expr | None


def feeds(all_uses: list[Use], spelling: Spelling, is_container: bool) -> Iterator[Feed]:
    for use in all_uses:
        call, value = use.method, use.assigned
        if call is not None and last_name(call) in ADDS:
            yield Feed(use, use.node, call.args[-1] if call.args and last_name(call) in _ADDS_ONE else None)
        elif value is None:
            continue
        elif isinstance(use.node, ast.Subscript) and _depth(use.node) > len(spelling.keys):
            yield Feed(use, use.node.value, value)
        elif isinstance(use.parent, ast.AugAssign) or mentions(value, spelling.name):
            yield Feed(use, use.node, None if is_container else value)
        elif not is_container and not isinstance(value, ast.Constant):
            yield Feed(use, use.node, value)


def best_feed(all_feeds: list[Feed], spelling: Spelling, made: list[Line], source: Source) -> Feed | None:
    """The one that is nearest to where the memory was made."""

    def distance(feed: Feed) -> tuple[bool, bool, bool, int]:
        file, node = feed.use.file, feed.use.node
        own, function = lines_of(file.statement_of(node)), file.function_of(node)
        scope = lines_of(function) if function else range(1 << 30)
        near = [line for name, line in made if name == file.name and line in scope]
        below = [max(0, own.start - line) for line in near if line < own.stop]
        is_running = any(name == file.name and line in scope for name, line in source.running)
        return isinstance(feed.value, ast.Constant), not below, not (near or is_running), min(below, default=0)

    def is_plausible(feed: Feed) -> bool:
        """A plain assignment far from the leak only sets the variable up."""
        value = feed.use.assigned
        is_plain = (
            value is not None
            and feed.holder is feed.use.node
            and isinstance(feed.use.parent, ast.Assign | ast.AnnAssign)
        )
        return not is_plain or value is None or mentions(value, spelling.name) or not distance(feed)[1]

    return min(filter(is_plausible, all_feeds), key=distance, default=None)


def store_of(feed: Feed, all_uses: list[Use], below: list[str | None], is_scalar: bool, made: list[Line]) -> Store:
    """`below` is the way from what is stored down to the tensor."""
    file = feed.use.file
    own = lines_of(file.statement_of(feed.use.node))
    value = _tensor_in(feed.value, below)
    if (
        isinstance(value, ast.BinOp)
        and isinstance(value.op, ast.Add)
        and file.text_of(value.left) == file.text_of(feed.holder)
    ):
        value = value.right
    text = value and file.text_of(value)
    if value is None or text is None:
        line = next((line for name, line in made if name == file.name and line in own), feed.use.node.lineno)
        return Store((file.name, line))
    is_atom = isinstance(value, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    template = file.with_replaced(value, f"{text}{SLOT}" if is_atom else f"({text}){SLOT}")
    reads = (use.file.statement_of(use.node) for use in all_uses if is_read(use))
    is_needed = any(last_name(node) in _NEEDS_TENSOR for statement in reads for node in ast.walk(statement))
    return Store((file.name, value.lineno), template, is_scalar and not is_needed)


def _tensor_in(value: ast.expr | None, below: list[str | None]) -> ast.expr | None:
    for text in below:
        if isinstance(value, ast.Dict):
            keys = [f'["{key.value!s}"]' if isinstance(key, ast.Constant) else "" for key in value.keys]
            value = dict(zip(keys, value.values, strict=True)).get(text or "?")
        elif isinstance(value, ast.Tuple | ast.List):
            value = {f"[{index}]": item for index, item in enumerate(value.elts)}.get(text or "?")
        else:
            return None
    return None if isinstance(value, ast.Starred) else value


def is_read(use: Use) -> bool:
    """Whether it does more with the contents than to add to them or count them."""
    if not isinstance(getattr(use.node, "ctx", ast.Load()), ast.Load) or last_name(use.parent or use.node) == "len":
        return False
    return use.method is None or last_name(use.method) not in (*ADDS, "clear")


def is_needed_whole(all_uses: list[Use], spelling: Spelling) -> bool:
    """Whether the program may want all that the holder keeps. `kept[-1]` wants one entry, unless it is in a loop."""

    def is_one_entry(file: File, node: ast.expr) -> bool:
        if any(isinstance(each, Loop) for each in file.within_function(node)):
            return False
        key = node.slice if isinstance(node, ast.Subscript) and _depth(node) > len(spelling.keys) else None
        return isinstance(key.operand if isinstance(key, ast.UnaryOp) else key, ast.Constant)

    return not all_uses or any(is_read(use) and not is_one_entry(use.file, use.node) for use in all_uses)


def empties(use: Use, spelling: Spelling) -> bool:
    """Whether it lets go of all that the holder has."""
    key = use.node.slice if isinstance(use.node, ast.Subscript) else None
    is_all = isinstance(key, ast.Slice) and key.lower is None and key.upper is None
    if _depth(use.node) - is_all > len(spelling.keys):
        return False
    if use.method is not None:
        return last_name(use.method) == "clear"
    if isinstance(getattr(use.node, "ctx", None), ast.Del):
        return True
    value = use.assigned
    return (
        value is not None
        and not isinstance(use.parent, ast.AugAssign)
        and is_fresh(value)
        and not mentions(value, spelling.name)
    )


def is_fresh(value: ast.expr) -> bool:
    """Whether an expression surely makes a new object, and is no other name for an old one."""
    if isinstance(value, ast.Tuple):
        return all(map(is_fresh, value.elts))
    if isinstance(value, ast.Call):
        name = last_name(value) or ""
        return name[:1].isupper() or name in ("list", "dict", "set", "deque", "defaultdict", "zeros", "tensor", "empty")
    return isinstance(value, ast.Constant | ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp)
