"""Checks that nobody else could have changed a file that is about to be run."""

import grp
import os
import pwd
import stat
from collections.abc import Iterable
from pathlib import Path

from leaktop._build._shim import SetupError


def check(files: Iterable[Path]) -> None:
    """Each counts with its folders, by its own name and by the one that its links lead to."""
    named = [path for file in files for path in (file.absolute(), file.resolve())]
    for path in sorted({each.resolve() for file in named for each in (file, *file.parents)}):
        found = path.stat()
        if found.st_uid not in (0, os.geteuid()):
            raise SetupError(
                f"{path} belongs to another user, so it is not run; install leaktop in a place of your own"
            )
        # In a sticky folder such as /tmp, nobody can replace what is another's.
        is_sticky = path.is_dir() and found.st_mode & stat.S_ISVTX and all(file.parent != path for file in named)
        is_shared = found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and not _is_own_group(found.st_gid))
        if is_shared and not is_sticky:
            raise SetupError(f"other users can write to {path}, so it is not run; chmod go-w {path}")


def _is_own_group(group: int) -> bool:
    """Many systems give each user a group, with their name."""
    try:
        user, found = pwd.getpwuid(os.geteuid()), grp.getgrgid(group)
    except KeyError:
        return False
    return found.gr_name == user.pw_name and set(found.gr_mem) <= {user.pw_name}
