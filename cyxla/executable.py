"""A compiled program. This module imports no compiler, so that loading stays light."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from cyxla import _call, _runtime, progress, system
from cyxla.errors import ArgumentError, NotFound, SavingWarning, Unsupported, warn
from cyxla.plugins import handlers, lapack
from cyxla.plugins.accelerators import GPU_PLATFORMS
from cyxla.plugins.clients import Client
from cyxla.signature import Pattern, Signature, python_signature
from cyxla.storage import files, format
from cyxla.storage.format import Entry, SavedFunction


def _as_tuple(arrays: Any, what: str) -> tuple[Any, ...]:
    if not isinstance(arrays, list | tuple):
        raise ArgumentError(
            f"The {what} must be a list with one array each, but are a {type(arrays).__name__}. "
            "Put them in a list."
        )
    return tuple(arrays)


class Executable:
    """A compiled program, which any number of threads may run at once.

    `cx.compile_program` and `cx.load` make one. Calling it takes the flattened arguments, and
    gives its one result or a tuple of them.
    """

    #: The program's `places`, which no file holds.
    _places: tuple[tuple[str, str], ...] = ()
    #: Adds plans for older CPUs. Whoever makes an executable knows how to compile them.
    _with_baselines: Callable[[SavedFunction], SavedFunction] | None = None
    #: What came before and after it, if it was loaded as a whole file.
    _neighbours: tuple[Sequence[Entry], Sequence[Entry]] = ((), ())

    def __init__(
        self,
        saved: SavedFunction,
        native: _runtime.NativeExecutable,
        client: Client | None,
        device: int,
        callbacks: tuple[object, ...],
        threads: int | None = None,
    ) -> None:
        self._threads = threads
        self._saved = saved
        self._native = native
        self._client = client
        self._device = device
        self._callbacks = callbacks
        self._runner = _call.Runner(native, saved.signature, client is None and saved.notes.brief)

    def __getattr__(self, name: str) -> Any:
        if name != "__signature__":  # as a property, it would pass for that of the class
            raise AttributeError(f"'Executable' object has no attribute {name!r}")
        return python_signature([spec.name for spec in self.signature.inputs], by_keyword=False)

    @property
    def signature(self) -> Signature:
        """Its flattened inputs and outputs."""
        return self._saved.signature

    @property
    def pattern(self) -> Pattern | None:
        """Of a sparse derivative: its `shape`, and the `rows` and `cols` of its entries."""
        return self._saved.pattern

    @property
    def platform(self) -> str:
        """The platform that it was lowered for."""
        return self._saved.platform

    @property
    def engine(self) -> Literal["direct", "pjrt"]:
        """The engine that runs it."""
        return "direct" if self._client is None else "pjrt"

    @property
    def handle(self) -> int:
        """The address of its `cyxla_executable`, valid while this object lives."""
        return self._native.address

    def run(
        self, arguments: Sequence[Any], *, out: Sequence[NDArray[Any]] | None = None
    ) -> list[NDArray[Any]]:
        """Runs it on one array for each input, and returns one NumPy array for each output.

        An argument is converted only within its kind, or from integer to float. With `out`, the
        results are written into those arrays.
        """
        targets = None if out is None else list(_as_tuple(out, "`out` arrays"))
        return self._runner.run(_as_tuple(arguments, "arguments"), targets)

    def __call__(self, *arguments: Any) -> Any:
        return self._runner.call(arguments)

    def _summary(self) -> str:
        saved = self._saved
        if self._client is not None:
            return f"Runs on the {saved.platform.upper()} through a PJRT plugin, which compiled it."
        threads = _count(saved, self._threads)
        where = "in your thread" if threads == 1 else f"on up to {threads} threads"
        calls = ", and calls back into Python" * bool(self._callbacks)
        return f"Runs as native code {where}, with no plugin{calls}."

    def explain(self) -> str:
        """One sentence on how it runs; and then what runs, and why this engine does."""
        saved, client = self._saved, self._client
        lines = [
            self._summary(),
            f"{saved.name}{saved.signature}",
            f"engine: {self.engine}, on {saved.platform}",
        ]
        lines.append(f"why: {saved.notes.reason}")
        if client is None:
            lines += [saved.notes.details, f"threads: at most {_count(saved, self._threads)}"]
        else:
            version = ".".join(map(str, client.api_version))
            lines.append(f"plugin: {client.path} (PJRT {version}), device {self._device}")
        if targets := saved.notes.plan_targets if client is None else saved.targets:
            lines.append(f"custom calls: {', '.join(targets)}")
        return "\n".join(lines)

    def _portable(self) -> SavedFunction:
        if self._callbacks:
            raise Unsupported(
                f"{self._saved.name} has host callbacks, which live only in this process, so it "
                "cannot be saved or pickled. Remove them, or compile it where it runs."
            )
        return self._saved

    def _for_file(self, baseline: bool) -> SavedFunction:
        saved = self._portable()
        return self._with_baselines(saved) if baseline and self._with_baselines else saved

    def save(self, path: str | os.PathLike[str], *, baseline: bool = True) -> None:
        """Writes a `.cyxla` file, for `cx.load` or for a C program. The write is atomic.

        Unless `baseline` is false or a `target` was given, the file also gets code for older CPUs.
        What `cx.load` gave without a name is saved with all else that its file held.
        """
        before, after = self._neighbours
        save([*before, self._for_file(baseline), *after], path)

    def __repr__(self) -> str:
        return f"<cyxla.Executable {self._saved.name}{self.signature}, {self.engine}>"


def save(entries: Sequence[Entry], path: str | os.PathLike[str]) -> None:
    """Writes a file, and warns if libcyxla alone will not be able to load one of its functions."""
    files.write_atomically(path, format.encode(*entries))
    foreign = set[str]()
    for saved in (x for x in entries if isinstance(x, SavedFunction)):
        foreign.update(target for target in saved.needed_targets if not _runtime.serves(target))
        if saved.platform in GPU_PLATFORMS:  # also those that this machine lacks, or that JAX has
            foreign.update(filter(handlers.needs_gpu_handler, saved.notes.all_targets))
    plain = {target for target in foreign if target.startswith(handlers.C_FUNCTION)}
    names = sorted(target.removeprefix(handlers.C_FUNCTION) for target in plain)
    if nameless := [name for name in names if "#" in name]:
        warn(
            f"{path} calls the C function {nameless[0]}, whose name holds only in this process. "
            "Give cx.c_function a name=, under which a loader can register it.",
            SavingWarning,
        )
    if foreign := foreign - plain:
        warn(
            f"{path} needs handlers that libcyxla lacks: {', '.join(sorted(foreign))}. Before "
            "loading it, a C program must give them to cyxla_register_handler, and a Python "
            "program must register those that are not jaxlib's.",
            SavingWarning,
        )


def _load_on_plugin(
    saved: SavedFunction, unbound: set[str], client: Client, device: int
) -> _runtime.NativeExecutable:
    options = format.with_flags(saved.xla_options, **client._compiler_flags())
    local = dataclasses.replace(saved, xla_options=options)

    def load() -> _runtime.NativeExecutable:
        return _runtime.NativeExecutable(format.encode(local), client.native, device)

    try:
        return progress.interruptibly(load)
    except NotFound:
        if not unbound or not handlers.may_be_with_plugin(saved.platform):
            raise
    # If the plugin lacks them too, it names them as it compiles.
    local = dataclasses.replace(local, targets=tuple(t for t in saved.targets if t not in unbound))
    return progress.interruptibly(load)


def _count(saved: SavedFunction, threads: int | None) -> int:
    return threads or (system.core_count() if saved.notes.threaded else 1)


def instantiate(
    saved: SavedFunction,
    client: Client | None = None,
    device: int = 0,
    callbacks: tuple[object, ...] = (),
    threads: int | None = None,
) -> Executable:
    """Loads a function's plan into libcyxla; or, given a client, has the plugin compile it."""
    if client is None:
        unbound = set(saved.notes.plan_targets).difference(
            handlers.bind(saved.notes.plan_targets, "cpu")
        )
    else:
        # The machine that saved it may have lacked handlers that this one has, such as a GPU's.
        bound = handlers.bind({*saved.targets, *saved.notes.all_targets}, saved.platform)
        unbound = set(saved.targets).difference(bound)
        saved = dataclasses.replace(saved, targets=tuple(sorted(unbound.union(bound))))
    if any(map(_runtime.serves, unbound)) or (client is None and saved.notes.uses_blas):
        lapack.open_for_libcyxla()
    if client is None:
        native = _runtime.NativeExecutable(
            format.encode(saved), None, device, _count(saved, threads)
        )
    else:
        native = _load_on_plugin(saved, unbound, client, device)
    portable = dataclasses.replace(saved, plugin_executable=b"")
    return Executable(portable, native, client, device, callbacks, threads)
