"""`cx.compile`: a compiled function that Python calls as it would the original."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cyxla import _call
from cyxla.compiler import compile_program
from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.parameters import Parameters
from cyxla.plugins.clients import choose_platform
from cyxla.program.limits import explaining_recursion
from cyxla.program.lowered import LoweredProgram
from cyxla.program.lowering import lower_remembered, name_of
from cyxla.signature import Signature, pattern_of


class CompiledFunction(_call.Dispatcher):
    """Takes and returns pytrees of NumPy arrays, from any number of threads.

    `f(x, out=arrays)` writes the results into arrays of the results' own structure.
    """

    def __init__(
        self,
        executable: Executable,
        parameters: Parameters,
        results: Any,
        function: Callable[..., Any] | None = None,
    ) -> None:
        count, structure = parameters.usual_call()
        super().__init__(executable._runner, count, structure, tuple(parameters.narrowed), results)
        self._executable, self._parameters, self._results = executable, parameters, results
        self._function = function  # for its derivatives in an export. A pickle leaves it out
        self._flatten = parameters.flatten
        self.__name__ = executable._saved.name
        self.__signature__ = parameters.python_signature()
        if inspect.isroutine(function) and function.__doc__:
            self.__doc__ = function.__doc__

    @property
    def executable(self) -> Executable:
        """The executable that it runs, which takes the flattened arguments."""
        return self._executable

    @property
    def signature(self) -> Signature:
        """Its flattened inputs and outputs."""
        return self._executable.signature

    def save(self, path: str | os.PathLike[str], *, baseline: bool = True) -> None:
        """As `Executable.save`."""
        self._executable.save(path, baseline=baseline)

    def explain(self) -> str:
        """As `Executable.explain`."""
        return self._executable.explain()

    def _flatten_out(self, out: Any) -> list[Any]:
        flat = isinstance(out, list) and all(hasattr(array, "dtype") for array in out)
        if flat and len(out) == self._results.num_leaves:  # as Executable.run takes them
            return list(out)
        try:
            return list(self._results.flatten_up_to(out))
        except (ValueError, TypeError) as error:
            raise ArgumentError(
                f"`out` must have the results' structure, {self._results}: {error}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledFunction, (self._executable, self._parameters, self._results)

    def __repr__(self) -> str:
        return f"<cyxla.CompiledFunction {self.__name__}{self._executable.signature}>"


def check_options(taker: str, options: Mapping[str, Any], advice: str = "") -> None:
    """Raises for a keyword that is not `cx.compile_program`'s. `advice` may have {} for it."""
    known = compile_program.__kwdefaults__ or {}
    if unknown := options.keys() - known.keys():
        advice = advice.format(f"{{{min(unknown)!r}: ...}}") or f"It has {', '.join(known)}."
        raise ArgumentError(f"{taker} has no option {min(unknown)!r}. {advice}")


def platform_of(platform: str | None, options: Mapping[str, Any]) -> str:
    """The one that is named; or else that of the client among the options, or the default."""
    return choose_platform(
        getattr(options.get("client"), "platform", None) if platform is None else platform
    )


def lower_call(
    function: Callable[..., Any],
    examples: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    *,
    platform: str | None = None,
    host_callbacks: bool = False,
    name: str | None = None,
    cache_key: str | None = None,
) -> tuple[LoweredProgram, Parameters, Any]:
    """Lowers an example call. Also returns its parameters and the structure of its results."""
    if not callable(function):
        raise ArgumentError(f"cx.compile takes a function, but got a {type(function).__name__}.")
    name = name or name_of(function)
    with explaining_recursion(name):
        parameters = Parameters(function, examples, kwargs or {}, static_argnums, static_argnames)
        program, results = lower_remembered(
            lambda *leaves: parameters.call(function, leaves),
            *parameters.take_examples(),
            cache_key,
            [(x.name, x.structure, x.static_value) for x in parameters.all],
            name=name,
            platform=choose_platform(platform),
            host_callbacks=host_callbacks,
        )
    return dataclasses.replace(program, pattern=pattern_of(function)), parameters, results


def compile(
    function: Callable[..., Any],
    /,
    *examples: Any,
    kwargs: Mapping[str, Any] | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    platform: str | None = None,
    host_callbacks: bool = False,
    cache_key: str | None = None,
    **options: Any,
) -> CompiledFunction:
    """Compiles a function for arguments of the examples' structure, shapes and dtypes.

    Args:
        function: A JAX function.
        *examples: Its positional arguments: pytrees of arrays, numbers or `jax.ShapeDtypeStruct`.
        kwargs: Its keyword arguments, likewise.
        static_argnums: The positions of arguments whose example values are compiled in.
        static_argnames: The names of such arguments.
        platform: As for `cx.lower`.
        host_callbacks: As for `cx.lower`.
        cache_key: As for `cx.lower`.
        **options: Those of `cx.compile_program`.
    """
    check_options("cx.compile", options, "A keyword argument of the function goes in kwargs={}.")
    program, parameters, results = lower_call(
        function,
        examples,
        kwargs,
        static_argnums,
        static_argnames,
        platform=platform_of(platform, options),
        host_callbacks=host_callbacks,
        cache_key=cache_key,
    )
    return CompiledFunction(compile_program(program, **options)[0], parameters, results, function)
