"""What a search tells the diagnosis of a holder. `holder.rs` in the diagnosis explains the fields."""

from typing import Literal, NamedTuple

from leaktop._roots import Line

Keeping = Literal[
    "Container", "Variable", "Sparse", "Hooks", "Cache", "Threads", "Autocast", "Profiler", "TracedGraphs", "Garbage"
]
Lifespan = Literal["Program", "Call", "Round"]

# Where a method call goes in a template.
SLOT = "\0"


class Store(NamedTuple):
    line: Line
    template: str | None = None
    takes_number: bool = False


class Keeper(NamedTuple):
    path: str
    name: str
    spoken: str
    pattern: str
    keeping: Keeping
    store: Store | None = None
    address: int | None = None
    lifespan: Lifespan = "Program"
    is_users: bool = True
    is_read: bool = False
    is_replaced: bool = False
    is_marked: bool = False
    holds_parameters: bool = False
    filled: float | None = None
