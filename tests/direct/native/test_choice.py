"""Which generator runs, what it says about that, and what its plans look like."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agrees, reference
from long_kinds import KINDS, normal
from unrolling import check, drafted, lowered, unrolled

import cyxla as cx
from cyxla.direct import choice, targets
from cyxla.direct.machine import Machine
from cyxla.direct.native import generator, pipeline
from cyxla.direct.native.llvm import writer
from cyxla.errors import Unsupported
from cyxla.examples import robertson, rollout50_grad, shooting1000_hessian


def chosen(function, *args):
    program = cx.lower(function, args)
    return choice.generate(program, generator="auto", structural_zeros=False, target=None)


@pytest.mark.parametrize("example", [robertson, shooting1000_hessian, rollout50_grad])
def test_small_batched_and_looping_programs_are_unrolled(example):
    generated = chosen(example.f, *example.args)
    assert generated.generator == "unrolled"
    assert generated.plan.alignment == 1
    assert generated.plan.flush_subnormals == (example is not robertson)


def scaled_entries(x):
    return (x + 0j).at[jnp.array([1, 1])].multiply(1j)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (scaled_entries, (3,), r"several arrays at once \(scatter is first used at .*choice.py:\d"),
        (lambda x: x.astype(jnp.float4_e2m1fn).astype(float), (3,), r"f4E2M1FN is first used at"),
        (lambda x: x + 1, (1,) * 40, "more than 31 axes"),
    ],
)
def test_the_others_go_to_the_kernels_with_a_warning(function, shape, reason):
    program = cx.lower(function, [normal(*shape)])
    with pytest.warns(cx.PerformanceWarning, match=reason) as caught:
        executable = cx.compile_program(program, disk_cache=False)[0]
    assert 'generator="kernels"' in str(caught[0].message)
    assert caught[0].filename == __file__
    assert "generator: kernels" in executable.explain()
    assert "not unrolled: " in executable.explain()


def test_a_fault_while_unrolling_is_told_and_the_kernels_run(monkeypatch):
    monkeypatch.setattr(generator, "read_program", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):  # as under all of the tests
        chosen(jnp.sin, normal(3))
    monkeypatch.delenv("CYXLA_STRICT")
    generated = chosen(jnp.sin, normal(3))
    assert generated.generator == "kernels"
    assert "ZeroDivisionError" in generated.explanation


def test_a_forced_generator_that_cannot_run_the_program_raises():
    with pytest.raises(Unsupported, match="several arrays at once"):
        unrolled(scaled_entries, normal(3))


def test_a_program_beyond_every_budget_is_still_compiled(monkeypatch):
    monkeypatch.setattr(pipeline, "_USUAL_NODES", 5)
    monkeypatch.setattr(pipeline, "_NODES_PER_ESTIMATED", 0)
    check(lambda x: jnp.sin(x[:, None, None] * x[:, None] + x[::-1]).T @ x, normal(3))


def test_long_straight_code_is_cut_into_blocks_also_in_a_loop(monkeypatch):
    function, *args = KINDS["nested_loops"](20)
    assert "callbr" not in drafted(function, *args).text
    monkeypatch.setattr(writer, "_LONGEST_BLOCK", 3)
    monkeypatch.setattr(writer, "_UNCUT_LINES", 0)
    assert drafted(function, *args).text.count("callbr") > 3
    check(function, *args)


def test_explain_counts_the_operations():
    text = unrolled(lambda x: jnp.sin(x) * 2, normal(100)).explain()
    for part in ("generator: unrolled", "4 operations", "1 sincos", "nests: 1 over 100"):
        assert part in text


def test_the_plan_is_the_same_every_time():
    function, *args = KINDS["shooting_defects"](30)
    assert chosen(function, *args).plan == chosen(function, *args).plan


@pytest.mark.parametrize("target", targets.BASELINES[targets.HOST])
def test_baselines(target):
    check(*KINDS["batched_jacobian"](37), target=target)


def test_the_code_compiles_for_arm():
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = Machine("aarch64-unknown-linux-gnu", "generic", ("fp-armv8", "neon"), "generic")
    code = machine.compile(drafted(*KINDS["scan_gradient"](30)).text)
    assert code[18] == 183  # the ELF header's number for aarch64


def test_a_large_frame_does_not_use_the_callers_stack():
    function, x = shooting1000_hessian.f, normal(100 * 5)
    assert drafted(function, x).kernel.private_stack
    executable, results = unrolled(function, x), []
    before = threading.stack_size(64 << 10)
    try:
        thread = threading.Thread(target=lambda: results.extend(executable.run([x])))
        thread.start()
        thread.join()
    finally:
        threading.stack_size(before)
    assert_agrees(results, reference(function, x))


def test_the_directions_of_a_hessian_may_be_its_only_long_axis():
    first, second = np.triu_indices(5, 1)

    @jax.hessian
    def function(x):
        x = x.reshape(5, 3)
        return jnp.sum(1 / jnp.linalg.norm(x[first] - x[second], axis=1))

    nests = lowered(function, np.zeros(15), target="x86-64-v4").costs.nests
    assert [[counter.extent for counter in nest] for nest in nests] == [[15]]
