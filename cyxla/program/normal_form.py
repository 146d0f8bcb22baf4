"""Brings any module to the one form that the engines take.

In that form `main` takes and returns only arrays of static shape. It has no donation, layouts,
shardings or source locations, and is serialized for the oldest plugin that we support. What XLA
would compute less accurately than `jax.jit` does is spelled out.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import func, stablehlo

from cyxla import jax_private
from cyxla.errors import LoweringError, TooLarge
from cyxla.program import accuracy, folding, inspection, limits, packed, starts, sums, ties
from cyxla.program.composites import Composites
from cyxla.program.lowered import LoweredProgram
from cyxla.program.module import operations, target_of
from cyxla.program.places import first_uses
from cyxla.signature import BY_MLIR, BY_NAME, MOST_AXES, MOST_BYTES, Signature, Spec, numpy_dtype

OLDEST_STABLEHLO = "1.13.3"
_TOKEN = "!stablehlo.token"
_REDUCING = ("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.scatter")
_SHARDING_HINTS = ("sdy.sharding_constraint", "sdy.reshard")
_SHARDING_ATTRIBUTES = ("sdy.sharding", "sdy.sharding_rule", "mhlo.sharding")


def _main(module: Any) -> Any:
    for operation in module.body.operations:
        is_main = isinstance(operation, func.FuncOp) and operation.sym_name.value == "main"
        if is_main and len(operation.body.blocks) == 1:
            return operation
    raise LoweringError("The StableHLO has no function `@main` with a body. Rename its entry.")


def _drop_tokens(main: Any) -> None:
    """Ordered effects pass a token in and out. A call from C has none, so it makes its own."""
    block = main.body.blocks[0]
    for number in reversed(range(len(block.arguments))):
        if str(block.arguments[number].type) == _TOKEN:
            with ir.InsertionPoint.at_block_begin(block):
                block.arguments[number].replace_all_uses_with(stablehlo.create_token())
            block.erase_argument(number)
    ending = block.operations[len(block.operations) - 1]
    results = [value for value in ending.operands if str(value.type) != _TOKEN]
    with ir.InsertionPoint(ending):
        func.return_(results)
    ending.erase()
    _declare(main, [value.type for value in results])


def _widen_arguments(main: Any, dtypes: Mapping[int, Any]) -> None:
    """Has `main` take these scalars in a wider type, and narrow them itself."""
    block = main.body.blocks[0]
    for number, dtype in dtypes.items():
        argument = block.arguments[number]
        narrow = argument.type
        argument.set_type(ir.Type.parse(f"tensor<{BY_NAME[dtype.name].mlir}>"))
        with ir.InsertionPoint.at_block_begin(block):
            narrowed = stablehlo.convert(narrow, argument)
        argument.replace_all_uses_except(narrowed, narrowed.owner.operation)
    _declare(main, main.type.results)


def _declare(main: Any, results: Sequence[Any]) -> None:
    arguments = [value.type for value in main.body.blocks[0].arguments]
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(arguments, results))


def _remove(operation: Any, names: Sequence[str]) -> None:
    for name in names:
        if name in operation.attributes:
            del operation.attributes[name]


def _drop_shardings(module: Any) -> None:
    for name in ("mhlo.num_partitions", "mhlo.num_replicas"):
        attributes = module.operation.attributes
        if name in attributes and attributes[name].value != 1:
            raise LoweringError(
                f"The program is spread over {attributes[name].value} devices, and cyxla runs it "
                "on one. Remove its shardings, or compile one device's part."
            )
    meshes, needed = [], False
    for operation in operations(module):
        if operation.name in _SHARDING_HINTS:
            operation.results[0].replace_all_uses_with(operation.operands[0])
            operation.erase()
        elif operation.name == "sdy.mesh":
            meshes.append(operation)
        elif operation.name == "func.func":
            _remove(operation, ("arg_attrs", "res_attrs"))
        else:
            needed |= operation.name.startswith("sdy.")
            _remove(operation, _SHARDING_ATTRIBUTES)
    for mesh in [] if needed else meshes:
        mesh.erase()


def _spec(name: str, mlir_type: Any) -> Spec:
    if not isinstance(mlir_type, ir.RankedTensorType) or not mlir_type.has_static_shape:
        raise LoweringError(
            f"{name!r} has the type {mlir_type}, but must be an array of fixed shape. Lower the "
            "function for concrete shapes, with its results flattened."
        )
    if (element := BY_MLIR.get(str(mlir_type.element_type))) is None:
        raise _refuse_dtype(name, mlir_type.element_type)
    shape = tuple(mlir_type.shape)
    if len(shape) > MOST_AXES:
        raise TooLarge(
            f"{name!r} has {len(shape)} axes, and an argument or a result may have {MOST_AXES}. "
            "Reshape it inside the function."
        )
    if math.prod(filter(None, shape)) * element.size > MOST_BYTES:
        raise TooLarge(
            f"{name!r} has the shape {shape}, and an argument or a result may have 1 TiB. Compile "
            "the function for a part of it."
        )
    return Spec(name, shape, numpy_dtype(element))


def _refuse_dtype(name: str, dtype: object) -> LoweringError:
    return LoweringError(
        f"{name!r} has the dtype {dtype}, which cannot pass in or out of a program. Convert it "
        f"inside the function to one of: {', '.join(BY_NAME)}."
    )


def check_dtype(name: str, dtype: Any) -> None:
    """Refuses, by NumPy's name, a dtype that a signature cannot hold."""
    if str(dtype) not in BY_NAME:
        raise _refuse_dtype(name, dtype)


def _specs(types: Sequence[Any], names: Sequence[str] | None, default: str) -> tuple[Spec, ...]:
    if names is None:
        names = [f"{default}{number}" for number in range(len(types))]
    if len(names) != len(types):
        raise LoweringError(
            "The function has hidden arguments or results, as when it closes over a jax.Ref. Pass "
            "the state in and return it instead."
        )
    return tuple(map(_spec, names, types))


def _serialize(module: Any) -> tuple[bytes, str]:
    for version, mixed in ((OLDEST_STABLEHLO, False), (stablehlo.get_current_version(), True)):
        try:
            return jax_private.serialize(module, version, mixed=mixed), version
        except RuntimeError as error:
            failure = error
    raise LoweringError(f"The program is not valid StableHLO: {failure}") from failure


def _check_for_tpu(module: Any) -> None:
    for operation in operations(module):
        types = [value.type for value in (*operation.operands, *operation.results)]
        if any("f64" in str(mlir_type) for mlir_type in types):
            raise LoweringError(
                "The program uses float64 or complex128, which a TPU lacks. Lower it for float32, "
                "or for another platform."
            )


def _check_reducers(module: Any) -> None:
    """StableHLO lets a reducer compute in a wider type than its operand's, and no engine does."""
    for operation in operations(module):
        if operation.name in _REDUCING:
            for operand, result in zip(operation.operands, operation.results, strict=False):
                if (given := operand.type.element_type) != (wide := result.type.element_type):
                    raise LoweringError(
                        f"A {operation.name} combines {given} values in {wide}, which XLA cannot. "
                        f"Convert its operands to {wide} first."
                    )


def finish(
    module: Any,
    name: str,
    platform: str,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    callbacks: tuple[object, ...] = (),
    widened: Mapping[int, Any] | None = None,
) -> LoweredProgram:
    """The program of a module, which is changed on the way. Its context must be active.

    `widened` gives, by position, the dtypes in which some scalar arguments come from the caller.
    """
    main = _main(module)
    limits.check_module(module)
    _check_reducers(module)
    _drop_tokens(main)
    _drop_shardings(module)
    outputs = _specs(main.type.results, output_names, "result")
    _widen_arguments(main, widened or {})
    signature = Signature(_specs(main.type.inputs, input_names, "arg"), outputs)
    if platform == "tpu":
        _check_for_tpu(module)
    composites = Composites(module)
    ties.keep(composites, platform)
    accuracy.mend(composites, platform)
    if platform == "cpu":
        packed.mend(composites)
        starts.mend(composites)
        sums.mend(composites)
        folding.limit(module)
    targets = {target for operation in operations(module) if (target := target_of(operation))}
    places = first_uses(module)
    if not inspection.CURRENT.get():
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
    artifact, version = _serialize(module)
    numbers = tuple(map(int, version.split(".")))
    return LoweredProgram(
        name, signature, platform, artifact, numbers, tuple(sorted(targets)), callbacks, places
    )
