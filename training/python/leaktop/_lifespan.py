"""Reads from the source for how long a holder keeps what it is given."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from leaktop import _uses
from leaktop._keeper import Lifespan
from leaktop._paths import Spelling
from leaktop._roots import Call, Line, Root
from leaktop._source import File, Function, Loop, Source, last_name, lines_of
from leaktop._uses import Use

# A function with such a name is called once a round, by the user's loop or by a framework's.
_ROUNDS = re.compile(r"epoch|episode|rollout", re.IGNORECASE)
_RESETS = ("reset", "clear")
_JOINS = re.compile(r"cat|stack|resize|append|extend")


def of(root: Root, spelling: Spelling, uses: list[Use], source: Source) -> Lifespan:
    if _is_emptied(root, spelling, uses, source):
        return "Round"
    if root.call is None:
        return "Program"
    # None of the user's variables leads to it, so it lasts only as long as the library's call.
    return _of_local(root.name, root.call, source) if root.is_users else "Call"


def is_replaced(spelling: Spelling, uses: list[Use], made: list[Line], source: Source) -> bool:
    """Whether a plain variable gets values that owe nothing to its last, as a batch does however large it becomes."""
    targets = [use for use in uses if isinstance(getattr(use.node, "ctx", None), ast.Store)]
    if spelling.owners or spelling.keys or not targets:
        return False
    for name, line in made:
        file = source.file(name) if source.is_users(name) else None
        node = file and file.at(line)
        calls = (
            (each for each in ast.walk(file.statement_of(node)) if isinstance(each, ast.Call)) if file and node else ()
        )
        if any(_JOINS.search(last_name(call) or "") for call in calls):
            return False
    functions = {use.file.function_of(use.node) for use in targets}
    for use in uses:
        # A helper that makes the value may read the variable itself.
        function = use.file.function_of(use.node)
        if function and function not in functions:
            if any(name == use.file.name and line in lines_of(function) for name, line in made):
                return False
    return not any(spelling.name in _inputs_of(spelling.name, use) for use in targets)


def _inputs_of(name: str, use: Use) -> set[str]:
    """The names that the assignments around `use` make a variable from, directly or by way of others."""
    function, sources = use.file.function_of(use.node), defaultdict[str, set[str]](set)
    for node in ast.walk(function) if function else use.file.nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and use.file.function_of(node) is function:
            statement = use.file.statement_of(node)
            value = statement.iter if isinstance(statement, ast.For) else statement
            sources[node.id] |= {
                each.id
                for each in ast.walk(value)
                if isinstance(each, ast.Name) and (isinstance(each.ctx, ast.Load) or isinstance(value, ast.AugAssign))
            }
    found, pending = set[str](), [name]
    while pending:
        new = sources[pending.pop()] - found
        found |= new
        pending += new
    return found


def _is_emptied(root: Root, spelling: Spelling, uses: list[Use], source: Source) -> bool:
    names = set(re.findall(r"\w+", spelling.path))
    for use in uses:
        if _uses.empties(use, spelling) and _is_same_variable(use, root, spelling, source):
            if is_regular(use.file, use.node, source, names):
                return True
    if spelling.owners and not spelling.is_users:
        # A library's source is not read, so its object's method is taken at its word.
        return any(is_regular(file, call, source, names) for file, call in calls_on_owner(spelling, _RESETS, source))
    return False


def calls_on_owner(spelling: Spelling, methods: tuple[str, ...], source: Source) -> Iterator[tuple[File, ast.Call]]:
    """The user's calls of these methods on the object that has the holder."""
    owner = re.findall(r"\w+", spelling.path.partition(f".{spelling.name}")[0])[-1:]
    return (found for found in source.calls(*methods) if _receiver(found[1]) in owner)


def _is_same_variable(use: Use, root: Root, spelling: Spelling, source: Source) -> bool:
    """An assignment to a plain name empties the holder only in its own function, and around the running loop."""
    if not isinstance(use.node, ast.Name) or use.method is not None:
        return True
    function = use.file.function_of(use.node)
    if spelling.owners or use.node.id != root.name:
        return False
    if root.call is None and function is not None:
        return any(isinstance(node, ast.Global) and root.name in node.names for node in ast.walk(function))
    if root.call is not None and getattr(function, "name", None) != root.call.code.co_name:
        return False
    loops = [lines_of(each) for each in use.file.within_function(use.node) if isinstance(each, Loop)]
    return any(file == use.file.name and line in loop for file, line in source.running for loop in loops)


def is_regular(file: File, node: ast.AST, source: Source, names: set[str], follows_calls: bool = True) -> bool:
    """Whether `node` runs again and again whatever the options are. `names` are objects whose methods may run it."""
    around = list(file.within_function(node))
    if not all(_is_periodic(each.test) for each in around if isinstance(each, ast.If)):
        return False
    name = getattr(file.function_of(node), "name", "")
    if any(isinstance(each, Loop | ast.If) for each in around) or _ROUNDS.search(name):
        return True
    calls = source.calls(name) if follows_calls and name and not name.startswith("__") else iter(())
    own = (found for found in calls if _receiver(found[1]) in (None, "self", *names))
    return any(is_regular(caller, call, source, names, follows_calls=False) for caller, call in own)


def _is_periodic(test: ast.expr) -> bool:
    """`step % 100 == 0`, with no option beside it that could turn it off."""
    return not isinstance(test, ast.BoolOp) and any(isinstance(node, ast.Mod) for node in ast.walk(test))


def _receiver(call: ast.Call) -> str | None:
    return (last_name(call.func.value) or "") if isinstance(call.func, ast.Attribute) else None


def _of_local(name: str, call: Call, source: Source) -> Lifespan:
    code = call.code
    file = source.file(code.co_filename)
    node = file and file.at(call.line)
    function = file.function_of(node) if file and node else None
    is_given = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] or name in code.co_freevars
    if file is None or function is None or is_given:
        return "Program"
    body = [each for each in ast.walk(function) if file.function_of(each) is function]
    is_called_often = any(map(source.is_in_loop, call.callers)) or bool(_ROUNDS.search(code.co_name))
    first = min(_values_of(name, body, file), key=lambda value: value.lineno, default=None)
    if is_called_often and first is not None and _uses.is_fresh(first):
        return "Round"
    # A function with no result that is called once, such as `main`, is the program.
    return "Call" if is_called_often or _has_result(function, body) else "Program"


def _values_of(name: str, body: list[ast.AST], file: File) -> Iterator[ast.expr]:
    targets = (node for node in body if isinstance(node, ast.Name) and node.id == name)
    return filter(None, (Use(file, node, None).assigned for node in targets))


def _has_result(function: Function, body: list[ast.AST]) -> bool:
    results = (node.value for node in body if isinstance(node, ast.Return))
    return getattr(function, "name", "") != "main" and any(not isinstance(it, ast.Constant | None) for it in results)
