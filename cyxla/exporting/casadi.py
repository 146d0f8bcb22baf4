"""`cx.to_casadi`: a function of CasADi whose calls run our code, and never enter Python."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla import jax_private, progress, system
from cyxla.direct import targets
from cyxla.direct.machine import Machine, find_machine
from cyxla.errors import ArgumentError, NotFound, Unsupported
from cyxla.executable import Executable
from cyxla.exporting.derivatives import Model, check_order, externals
from cyxla.exporting.interface import External, Interface
from cyxla.exporting.libraries import shared_library
from cyxla.exporting.names import Scope
from cyxla.exporting.objects import compile_object
from cyxla.function import CompiledFunction, lower_call
from cyxla.parameters import Parameters
from cyxla.program.shapes import is_number
from cyxla.storage import cache, files, format


@functools.cache
def _folder(process: int) -> str:
    """A copy of a function opens its library again, so that stays until its process ends."""
    folder = tempfile.mkdtemp(prefix="cyxla-casadi-")
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == process else None)
    return folder


def _is_numbers(node: Any) -> bool:
    return type(node) is list and bool(node) and all(is_number(x) or _is_numbers(x) for x in node)


def _widened(example: Any) -> Any:
    """CasADi has only doubles, so an integer example must not truncate them."""
    example = np.asarray(example) if _is_numbers(example) or is_number(example) else example
    dtype = getattr(example, "dtype", np.dtype(object))
    is_real = any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool))
    return jax.ShapeDtypeStruct(example.shape, np.float64) if is_real else example


def _fixed(parameters: Parameters, count: int, argnums: int | Iterable[int] | None) -> set[int]:
    """The flat inputs of the arguments that are not among `argnums`."""
    if argnums is None:
        return set()
    numbers = list(argnums) if isinstance(argnums, Iterable) else [argnums]
    if not all(isinstance(k, int | np.integer) and -count <= k < count for k in numbers):
        raise ArgumentError(f"argnums={argnums!r} must name positions among the {count} examples.")
    owners = (k for k, x in enumerate(parameters.all) for _ in range(x.structure.num_leaves))
    return {leaf for leaf, k in enumerate(owners) if k not in numbers and k - count not in numbers}


def _library(found: Sequence[External], machine: Machine, disk_cache: bool) -> bytes:
    parts: list[object] = ["casadi", machine]
    for x in found:
        ports = [
            (y.name, y.sparsity.shape, y.sparsity.places.tobytes()) for y in (*x.inputs, *x.outputs)
        ]
        parts += [x.symbol, len(x.inputs), *(part for port in ports for part in port)]
        for program, outputs in x.stages:
            parts += [program.lowered.stablehlo, program.structural_zeros, outputs]
    key = cache.key(*parts)
    if disk_cache and (file := cache.get(key)):
        match format.entries(file):
            case [format.SavedArray(_, values)]:
                return values.tobytes()
    data, symbols, _ = compile_object(Interface("", "", externals=list(found)), machine, {})
    library = shared_library(data, symbols, f"lib{key}.so")
    if disk_cache:
        cache.put(
            key, format.encode(format.SavedArray("library", np.frombuffer(library, np.uint8)))
        )
    return library


def to_casadi(
    function: Callable[..., Any],
    /,
    *examples: Any,
    name: str | None = None,
    argnums: int | Iterable[int] | None = None,
    derivatives: int = 2,
    structural_zeros: bool = True,
    target: str | None = None,
    disk_cache: bool = True,
) -> Any:
    """A `casadi.Function` with exact sparse first and second derivatives. It computes in float64.

    It has an input for each array of the arguments, and an output for each of the results. A vector
    is a column, and the leading axes of a larger array are merged into the rows of a matrix.

    Args:
        function: A JAX function.
        *examples: Its arguments: pytrees of arrays, numbers or `jax.ShapeDtypeStruct`. Only
            their shapes count, and a list of numbers is an array.
        name: CasADi's name for it. By default, the function's own.
        argnums: The arguments to differentiate by; by default, all. The derivatives by the others,
            such as a network's weights, are not compiled, and CasADi takes them as zero.
        derivatives: The highest order to compile: 0, 1 or 2.
        structural_zeros: As for `cx.compile_program`; but on, as it always is in CasADi.
        target: As for `cx.compile_program`. This CPU must be able to run it.
        disk_cache: Whether to read and write the disk cache.
    """
    if system.NAME != "Linux":
        raise Unsupported(
            f"cx.to_casadi needs Linux. On {system.NAME}, write the function with "
            'cx.export("model.c", ..., casadi=True), compile that to a library, and give it to '
            "casadi.external."
        )
    try:
        import casadi
    except ModuleNotFoundError:
        raise NotFound("cx.to_casadi needs CasADi. Run `pip install casadi`.") from None
    if not callable(function) or isinstance(function, CompiledFunction | Executable):
        raise ArgumentError(
            f"cx.to_casadi takes the JAX function itself, but got a {type(function).__name__}."
        )
    if not isinstance(name, str | None):
        raise ArgumentError(f"name must be a string, but is a {type(name).__name__}.")
    check_order(derivatives)
    if (target := targets.check(target)) and not targets.runs_here(target):
        raise ArgumentError(f"This CPU cannot run {target} code. Write a library with cx.export.")
    with progress.stage("making CasADi's function"):
        with jax_private.x64(True):
            wide = jax.tree.map(_widened, examples, is_leaf=_is_numbers)
            program, parameters, _ = lower_call(function, wide, platform="cpu", host_callbacks=True)
        symbol = Scope(is_global=True).add(name or program.name, "f")
        found = externals(
            Model(function, program, parameters),
            symbol,
            derivatives=derivatives,
            structural_zeros=structural_zeros,
            disk_cache=disk_cache,
            fixed=_fixed(parameters, len(examples), argnums),
        )
        library = _library(found, find_machine(target), disk_cache)
    path = Path(_folder(os.getpid())) / f"lib{hashlib.sha256(library).hexdigest()}.so"
    files.write_atomically(path, library, durable=False)
    return casadi.external(symbol, str(path))
