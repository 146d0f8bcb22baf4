"""The key under which `cache_key=` keeps a program."""

import io
import pickle
import types
from collections.abc import Sequence
from typing import Any

import jax
import jaxlib

from cyxla import jax_private
from cyxla.errors import warn
from cyxla.program.shapes import abstract, needs_x64
from cyxla.storage import cache

_OF_A_FUNCTION = ("__module__", "__qualname__", "__wrapped__", "__defaults__", "__kwdefaults__")


class _Fingerprint(pickle.Pickler):
    """Also takes modules, lambdas, and local functions and classes. Nothing reads its output."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return tuple, (), value.__name__
        if isinstance(value, jax.tree_util.PyTreeDef):
            return tuple, (), [value.node_data(), *value.children()]
        if value is tuple or not (callable(value) and hasattr(value, "__qualname__")):
            return NotImplemented
        function = value if isinstance(value, types.FunctionType | types.MethodType) else None
        code, cells = getattr(function, "__code__", None), getattr(function, "__closure__", None)
        facts = (
            type(value).__qualname__,
            [getattr(value, name, None) for name in _OF_A_FUNCTION],
            code and (_plain(code), getattr(value, "__self__", None)),
            [cell.cell_contents for cell in cells or ()],
        )
        return tuple, (), facts  # as its state, since a function may close over itself


def _plain(constant: Any) -> Any:
    if not isinstance(constant, types.CodeType):
        return constant
    return constant.co_code, constant.co_names, list(map(_plain, constant.co_consts))


def of_call(
    text: str, names: Sequence[str], leaves: Sequence[Any], structure: Any, platform: str
) -> str | None:
    """A hash of the user's text and of all else that a trace depends on, if there can be one.

    `structure` holds the arguments' PyTreeDefs and static values.
    """
    shapes = [(s.shape, str(s.dtype), s.weak_type) for s in map(abstract, names, leaves)]
    try:
        _Fingerprint(pickled := io.BytesIO()).dump(structure)
    except Exception as error:  # an object's own __reduce__ may raise anything
        warn(
            f"cache_key={text!r} is not used, since a static field of the arguments cannot be "
            f"compared between processes: {error}. Close over that field instead."
        )
        return None
    versions = jax.__version__, jaxlib.__version__, jax_private.tracing_settings()
    facts = names, shapes, needs_x64(leaves), platform, versions
    return cache.key("lowered", text, pickled.getvalue(), *facts)
