"""Changes to JAX that hold for one thread, inside a `with`, and leave no trace after it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src import api, core, dtypes, xla_bridge

from .. import system
from .process import cpu_client


class _ThreadState(threading.local):
    """The `state` of this thread's innermost scope, which is None outside of any."""

    state: Any = None


class _Replacement:
    """Stands for a function of JAX's modules while any thread is in a scope, and no longer."""

    def __init__(self, name: str, modules: tuple[Any, ...], function: Callable[..., Any]) -> None:
        self._name, self._modules, self._function = name, modules, function
        self._thread = _ThreadState()
        self._originals: list[Any] = []
        self._scopes = 0
        self._lock = threading.RLock()
        system.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._lock.release,
        )

    @property
    def state(self) -> Any:
        """What this thread's innermost scope was given, or None."""
        return self._thread.state

    def _around(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if (state := self._thread.state) is None:
                return original(*args, **kwargs)
            return self._function(state, original, *args, **kwargs)

        return call

    @contextlib.contextmanager
    def scope(self, state: Any) -> Iterator[None]:
        """In this thread, calls go to `function(state, original, ...)`."""
        with self._lock:
            if not self._scopes:
                self._originals = [getattr(module, self._name) for module in self._modules]
                for module, original in zip(self._modules, self._originals, strict=True):
                    setattr(module, self._name, self._around(original))
            self._scopes += 1
        outer, self._thread.state = self._thread.state, state
        try:
            yield
        finally:
            self._thread.state = outer
            with self._lock:
                self._scopes -= 1
                if not self._scopes:
                    for module, original in zip(self._modules, self._originals, strict=True):
                        setattr(module, self._name, original)


def _through_a_view(views: dict[Any, Any], canonicalize: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, np.ndarray) and not type(value).__module__.startswith("jax"):
        # The array is kept too, so that no other takes its id.
        value = views.setdefault((id(value), jax.enable_x64.value), (value.view(), value))[0]
    return canonicalize(value)


def _own_device(
    device: Any, local_devices: Callable[..., Any], *args: Any, **kwargs: Any
) -> list[Any]:
    return [device] if kwargs == {"backend": "cpu"} else list(local_devices(*args, **kwargs))


_views = _Replacement("canonicalize_value", (dtypes, api), _through_a_view)
_devices = _Replacement("local_devices", (xla_bridge,), _own_device)


@contextlib.contextmanager
def x64(enabled: bool) -> Iterator[None]:
    """As `jax.enable_x64`, and NumPy arrays count with the values that they have now.

    JAX remembers what it made of an array by the array's identity alone. A program would get a
    copy from before the array was changed in place, or in the other precision. A view has its own
    identity.
    """
    with _views.scope({} if _views.state is None else _views.state), jax.enable_x64(enabled):
        yield


@contextlib.contextmanager
def without_backends() -> Iterator[None]:
    """Unless JAX has started its backends, gives it a CPU device so that it need not.

    It starts all or none: a context on every GPU, and a TPU's library, which one process owns.
    """
    if xla_bridge.backends_are_initialized():
        yield
        return
    (device,) = cpu_client().local_devices()
    with jax.default_device(device), _devices.scope(device):  # callbacks ask for a CPU by name
        yield


@contextlib.contextmanager
def tracing(wide: bool) -> Iterator[None]:
    """The scope in which a user's function is traced, or its callback run."""
    with x64(wide), without_backends():
        yield


def is_tracing() -> bool:
    """Whether this thread is inside one of JAX's transformations."""
    return not core.trace_state_clean()
