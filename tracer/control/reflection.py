"""Let an observer see the name that `getattr` or `hasattr` gets, which a built-in would hide."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def look_up(owner: Any, name: Any, /, *default: Any, function: Function) -> Any:
    return function(owner, name, *default)


def revealing(function: Function, otherwise: Function) -> Function:
    is_lookup = function is getattr or function is hasattr
    return functools.partial(look_up, function=otherwise) if is_lookup else otherwise
