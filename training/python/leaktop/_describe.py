"""Says what sort of holder is at the end of a route, and which of the user's lines feeds it."""

import ast
import functools
import re
import threading
import types
from collections.abc import Iterable
from typing import Any

import torch

from leaktop import _bounds, _lifespan, _objects, _paths, _uses, _walk
from leaktop._keeper import Keeper, Store
from leaktop._objects import is_instance, name_of
from leaktop._paths import Route, Spelling
from leaktop._roots import Line, Root
from leaktop._source import File, Loop, Source, last_name

_CACHE: Any = type(functools.cache(len))
_REGISTERS = re.compile(r"register_\w*hook")
# The size that Python gives a cache by default.
_CACHE_SIZE = 128


def keeper(route: Route, made: list[Line], is_pile: bool, roots: list[Root], source: Source) -> Keeper:
    path, holder = route.to_holder, route.to_holder[-1].value
    tensor = (path + route.beyond)[-1].value
    spelling = _paths.spell(path, source.is_users)
    shown = f"{spelling.path} {spelling.where}".strip()
    pattern = re.sub(r"\[\d+\]", "[]", shown)
    plain = Keeper(shown, spelling.name, spelling.path, pattern, "Container", is_users=spelling.is_users)
    plain = plain._replace(holds_parameters=is_instance(tensor, torch.nn.Parameter))
    cache = next((visit.value for visit in path[-2:] if type(visit.value) is _CACHE), None)
    if route.threads > 1 or shown == "_active in module threading":
        return _threads(plain, route, source)
    if cache is not None:
        return _cache(plain, cache, source)
    if _paths.is_hooks(path[-1]):
        return _hooks(plain, holder, made, source)

    is_container = is_pile and _objects.is_container(holder)
    aliases = {root.name for root in roots if root.value is holder and root.is_users and is_container}
    uses = _uses.uses(source, spelling, aliases, made)
    feed = _uses.best_feed(list(_uses.feeds(uses, spelling, is_container)), spelling, made, source)
    if feed is not None:
        below: list[str | None] = [visit.text for visit in route.beyond[1:]] if route.beyond or not is_pile else [None]
        is_scalar = is_instance(tensor, torch.Tensor) and _walk.is_scalar(tensor)
        store: Store | None = _uses.store_of(feed, uses, below, is_scalar and is_container, made)
    else:
        store = None if spelling.is_users else _handed_over(spelling, made, source) or _added_to(spelling, source)
    return plain._replace(
        spoken=(feed and feed.use.file.text_of(feed.holder)) or spelling.path,
        keeping="Container" if is_container else "Sparse" if _walk.is_uncoalesced(holder) else "Variable",
        store=store,
        address=id(holder) if is_container else None,
        lifespan=_lifespan.of(path[0].root, spelling, uses, source),
        is_read=not spelling.is_users or _uses.is_needed_whole(uses, spelling),
        is_replaced=not is_container and _lifespan.is_replaced(spelling, uses, made, source),
        is_marked=any(use.file.is_marked(use.node) for use in uses if not _uses.is_read(use)),
        filled=_bounds.filled(route, spelling.name, uses, roots),
        length=_objects.length(holder) if is_container else None,
    )


def first_of(calls: Iterable[tuple[File, ast.Call]]) -> Store | None:
    """The line of one of some calls: if possible, of one in a loop, or else in a function."""

    def rank(found: tuple[File, ast.Call]) -> tuple[bool, bool]:
        file, call = found
        return not any(isinstance(each, Loop) for each in file.within_function(call)), not file.function_of(call)

    best = min(calls, key=rank, default=None)
    return Store((best[0].name, best[1].lineno)) if best else None


def _handed_over(spelling: Spelling, made: list[Line], source: Source) -> Store | None:
    """The call that gives it to a library's object, as in `logger.log(loss)`, unless that call has made it too."""
    names = {*re.findall(r"\w+", spelling.path), *re.findall(r"in module (\w+)", spelling.where)} - {"self"}
    for name, line in made[:1]:
        file = source.file(name) if source.is_users(name) else None
        start = file.at(line) if file else None
        if file is None or start is None:
            return None
        statement = file.statement_of(start)
        results = {last_name(node) for node in ast.walk(statement) if isinstance(getattr(node, "ctx", 0), ast.Store)}
        if any(last_name(node) in names for node in ast.walk(statement)):
            return None
        for call in sorted((node for node in file.nodes if isinstance(node, ast.Call)), key=lambda call: call.lineno):
            is_later = call.lineno >= line and file.function_of(call) is file.function_of(start)
            if is_later and any(last_name(node) in names for node in ast.walk(call.func)):
                if any(isinstance(node, ast.Name) and node.id in results for node in ast.walk(call)):
                    return Store((name, call.lineno))
    return None


def _added_to(spelling: Spelling, source: Source) -> Store | None:
    """A call that adds to the library's object around the holder, as `results.put(x)` does to `results.queue`."""
    return first_of(_lifespan.calls_on_owner(spelling, _uses.ADDS, source))


def _threads(plain: Keeper, route: Route, source: Source) -> Keeper:
    root, holder = route.to_holder[0].root, route.to_holder[-1].value
    thread = root.value if root.call is not None else _objects.entries(holder, 0, 1)[0][1]
    target = dict(_objects.links(thread)).get("._target") if is_instance(thread, threading.Thread) else None
    function = target.__func__ if type(target) is types.MethodType else target
    if type(function) is types.FunctionType:
        name = function.__name__
    else:
        name = root.call.code.co_name if root.call is not None and root.is_users else f"{name_of(type(thread))}.run"
    owners = [name_of(type(visit.value)) for visit in route.to_holder] + [name_of(type(thread))]
    starts = list(source.calls("Thread", "Timer"))
    own = [found for found in starts if any(last_name(node) == name for node in ast.walk(found[1]))]
    store = first_of(own) or first_of(source.calls(*(owner for owner in owners if owner[:1].isupper())))
    path = f"the threads that run {name}()"
    shown = f"{plain.path}, in {path}" if root.call is not None else path
    return plain._replace(
        path=shown, name=name, spoken=f"{name}()", pattern=path, keeping="Threads", store=store, is_users=True
    )


def _cache(plain: Keeper, cache: Any, source: Source) -> Keeper:
    function, info = dict(_objects.links(cache)).get(".__wrapped__"), _CACHE.cache_info(cache)
    filled = info.currsize / info.maxsize if info.maxsize else None
    plain = plain._replace(keeping="Cache", filled=filled, length=info.currsize)
    if type(function) is not types.FunctionType:
        return plain
    name, code = function.__qualname__.rpartition("<locals>.")[2], function.__code__
    is_users, store = source.is_users(code.co_filename), None
    if is_users and (file := source.file(code.co_filename)):
        decorators = (each for node in file.nodes for each in getattr(node, "decorator_list", ()))
        own = (each for each in decorators if each.lineno >= code.co_firstlineno)
        decorator = min(own, key=lambda each: each.lineno, default=None)
        if decorator is not None and last_name(decorator) in ("cache", "lru_cache"):
            text = file.text_of(decorator) or ""
            # A bare `cache` may be all that the file has imported.
            bounded = re.sub(r"\b(lru_)?cache\b.*", f"lru_cache(maxsize={_CACHE_SIZE})", text)
            can_edit = text and text != "cache"
            store = Store((file.name, decorator.lineno), file.with_replaced(decorator, bounded) if can_edit else None)
    path = f"the lru_cache of {name}"
    return plain._replace(path=path, name=function.__name__, spoken=name, pattern=path, store=store, is_users=is_users)


def _hooks(plain: Keeper, table: object, made: list[Line], source: Source) -> Keeper:
    """The line that registers the newest hook, or that makes the library's object which does."""
    hook: Any = next((value for _, value in _objects.entries(table, 0, 1)), None)
    hook = dict(_objects.links(hook)).get(".hook", hook) if name_of(type(hook)) == "_WrappedHook" else hook
    hook = hook.func if type(hook) is functools.partial else hook
    owner, function = (hook.__self__, hook.__func__) if type(hook) is types.MethodType else (hook, hook)
    code = function.__code__ if type(function) is types.FunctionType else None
    words = {name_of(type(owner)), *(function.__qualname__.split(".") if code is not None else ())}
    side = "forward" if "forward" in plain.name else "backward" if "backward" in plain.name else ""

    def rank(found: tuple[File, ast.Call]) -> tuple[bool, bool, int]:
        file, call = found
        is_named = any(last_name(node) in words for argument in call.args for node in ast.walk(argument))
        distance = abs(call.lineno - code.co_firstlineno) if code and code.co_filename == file.name else 1 << 30
        return ("forward" in (last_name(call) or "")) != (side == "forward"), not is_named and distance > 1, distance

    calls = ((file, node) for file, node in source.nodes("register_", near=made) if isinstance(node, ast.Call))
    best = min((found for found in calls if _REGISTERS.fullmatch(last_name(found[1]) or "")), key=rank, default=None)
    is_own = code is None or source.is_users(code.co_filename)
    store = Store((best[0].name, best[1].lineno)) if best and is_own else first_of(source.calls(*words))
    # The same line fills the tables of all the parameters or layers that it loops over.
    pattern = f"hooks of {code.co_filename}:{code.co_firstlineno}" if code else plain.pattern
    return plain._replace(keeping="Hooks", store=store, pattern=pattern, address=id(table), is_users=True)
