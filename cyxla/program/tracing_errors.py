"""Makes JAX's errors of tracing speak of the user's function, and not of our wrapper."""

import contextlib
import re
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

_OURS = str(Path(__file__).parents[1])
_ERRORS = jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, IndexError
_WRAPPER = re.compile(rf"the function \S+ at {re.escape(_OURS)}/\S+\.py:\d+")


def _users_line(error: BaseException) -> str:
    """The innermost that is in no library; or else the innermost that is not ours or JAX's."""
    frames = traceback.extract_tb(error.__traceback__)
    others = [x for x in frames if not x.filename.startswith((_OURS, *jax.__path__, "<frozen"))]
    others = [x for x in others if Path(x.filename).name != "contextlib.py"]
    chosen = [x for x in others if "-packages" not in x.filename] or others
    return f" at {chosen[-1].filename}:{chosen[-1].lineno}" if chosen else ""


@contextlib.contextmanager
def naming_the_users_code(name: str, arguments: Sequence[str]) -> Iterator[None]:
    """The errors keep their types. `arguments` are the names of the wrapper's `*leaves`."""
    try:
        yield
    except _ERRORS as error:
        if error.args and isinstance(text := error.args[0], str) and _WRAPPER.search(text):
            where = f"the function {name}{_users_line(error)}"
            text = _WRAPPER.sub(lambda _: where, text)
            text = re.sub(r"\bleaves\[(\d+)\]", lambda found: arguments[int(found[1])], text)
            error.args = text, *error.args[1:]
            error.add_note(
                "While a function is traced, its arguments have no values. Branch with jnp.where "
                "or lax.cond, compute with jax.numpy, or make the argument static."
            )
        raise
