"""Each stage's output, from one warm worker."""

import asyncio
import itertools
import re
import sys
from pathlib import Path

import pytest
from exploring import PATIENCE, SOURCE

import cyxla as cx
from cyxla import snippet
from cyxla.direct import choice
from cyxla.explorer.process import Worker
from cyxla.explorer.protocol import Edit, Job
from cyxla.explorer.worker.native import Native

PATH = 'a "model" é\\.py'
HEAD = "import jax, jax.numpy as jnp, numpy as np\n"


@pytest.fixture(scope="module")
def run():
    worker = Worker(sys.executable, x64=False, timeout=PATIENCE)

    def run(stage, source=SOURCE, raw=False, state="ok", path=PATH, **edit):
        result = loop.run(worker.run(Job(Edit(source, str(path), **edit), stage, raw)))
        result.text = "\n".join(result.lines)
        assert result.state == state, result.text + result.printed
        return result

    with asyncio.Runner() as loop:
        assert loop.run(worker.start("cpu")).state == "ok"
        yield run
        loop.run(worker.stop())


def origins_of(result, text):
    return {tuple(result.origin(row)) for row, line in enumerate(result.lines) if text in line}


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("stage", "sine", "comparison"),
    [
        ("jaxpr", "= sin ", "= gt "),
        ("stablehlo", "stablehlo.sine", "stablehlo.compare"),
        ("optimized_hlo", " sine(", " compare("),
    ],
)
def test_instructions_know_their_lines(run, stage, sine, comparison, raw):
    result = run(stage, raw=raw)
    assert len(result.origins) == len(result.lines)
    assert origins_of(result, sine) == {(5, 8)}  # in `wave`, called from `f`
    assert origins_of(result, comparison) == {(9,)}
    assert bool(re.search(r"metadata=|loc\(", result.text)) == (raw and stage != "jaxpr")


def test_our_own_code_knows_its_lines(run):
    plan, stages, assembly = run("plan"), run("ir"), run("assembly")
    assert re.search(r"line 5: .*\d+ sine", plan.text) and origins_of(plan, "line 5:") == {(5, 8)}
    assert re.findall("== (.*)", stages.text) == ["tensor IR", "schedule", "loop IR"]
    assert origins_of(stages, "= sine") == {(5, 8)} and origins_of(stages, "= gt") == {(9,)}
    assert " from " not in stages.text and len(assembly.origins) == len(assembly.lines)
    assert (5, 8) in origins_of(assembly, "mul") and (9,) in origins_of(assembly, "cmp")
    long = run("plan", SOURCE.replace("1.0, 4)", "1.0, 4000)"))
    assert set().union(*origins_of(long, "nest ")) == {5, 8, 9}


@pytest.mark.parametrize("name", ["rollout50_grad", "cholesky4", "mlp"])
def test_an_inspection_generates_once_and_changes_no_work(name, monkeypatch):
    # A copy, as the explorer opens it: JAX gives no lines for a file inside Python's own folder.
    found = snippet.load_source(snippet.read(snippet.locate(name)), Path(f"{name}.py"))
    calls, generate = [], choice.generate
    monkeypatch.setattr(choice, "generate", lambda *a, **k: calls.append(0) or generate(*a, **k))
    native = Native(found.f, found, "cpu", False)
    plan, _, code = native.plan(), native.stages(), native.code()
    assert len(calls) == 1 and any(origin for _, origin in code.facts["origins"])
    plain = cx.compile(found.f, *found.args, disk_cache=False).explain()
    assert re.search(r"\d+ operations.*", plain)[0] in plan.lines


def test_callees_loops_and_kernels_know_their_lines(run):
    assert origins_of(run("stablehlo"), "stablehlo.select") == {(9,)}
    assert origins_of(run("passes", raw=True), " sine(") == {(5, 8)}
    (fusion,) = origins_of(run("optimized_hlo"), " fusion(")
    assert set(fusion) == {5, 8, 9} and fusion in origins_of(run("llvm_ir"), "define ")
    scan = snippet.read(snippet.locate("scan"))
    line = scan.split("\n").index("    _, angles = jax.lax.scan(step, start, torques)") + 1
    assert origins_of(run("stablehlo", scan), "stablehlo.while") == {(line,)}


def test_stablehlo_is_what_jax_prints(run):
    import jax

    source = snippet.read(snippet.locate("attention"))
    found = snippet.load("attention")
    expected = jax.jit(found.f, static_argnums=3).lower(*found.args).as_text()
    assert run("stablehlo", source).text == expected.rstrip()


def test_analysis_counts_a_product(run):
    source = HEAD + "f = lambda a, b: a @ b\nargs = (jnp.ones((10, 20)), jnp.ones((20, 30)))"
    text = run("analysis", source).text
    assert re.search(r"flops +12,000\n", text) and re.search(r"arguments +3,200\n", text)
    assert re.search(r"results +1,200\n", text)


def test_donation_reaches_jax(run):
    source = HEAD + "f = lambda x: x + 1\nargs = (jnp.ones(4),)\ndonate_argnums = 0"
    assert re.search(r"aliased +16\n", run("analysis", source).text)


def test_a_lowering_error_leaves_the_jaxpr(run):
    source = HEAD + (
        "from jax.extend.core import Primitive\n"
        "odd = Primitive('odd'); odd.def_abstract_eval(lambda x: x)\n"
        "f = lambda x: odd.bind(x)\nargs = (1.0,)"
    )
    assert "odd" in run("stablehlo", source, state="failed").text
    assert "= odd " in run("jaxpr", source).text


@pytest.mark.parametrize(
    ("body", "message", "line"),
    [
        ("def f(x):\n\treturn x @ x.nope\nargs = (1.0,)", "AttributeError", 3),
        ("def f(x):\n    if x: pass\nargs = (1.0,)", "TracerBoolConversionError", 3),
        ("raise KeyboardInterrupt", "KeyboardInterrupt", 2),
        ("input()", "EOFError", 2),
        ("raise ValueError('\\x1b[2J\\udc80')", r"\x1b[2J\udc80", 2),
        ("f = jnp.sin", "Add f's, as in `args = ", None),
    ],
)
def test_a_failure_names_its_line(run, body, message, line):
    result = run("trace", HEAD + body, state="failed")
    assert message in result.text and list(result.origin(0)) == ([line] if line else [])


def test_only_timing_runs_the_function(run):
    source = HEAD + (
        "def f(x, key):\n    jax.debug.callback(lambda: print('ran'))\n    return x\n"
        "args = (jax.ShapeDtypeStruct((2,), 'int32'), jax.eval_shape(jax.random.key, 0))"
    )
    for stage in ("jaxpr", "stablehlo", "optimized_hlo", "passes", "plan"):
        assert "ran" not in run(stage, source).printed
    timed = run("timing", source)
    assert "ran" in timed.printed and timed.facts["now"] > 0


def test_assembly_is_the_executables_own_code(run):
    import cyxla as cx
    from cyxla.direct import choice

    source = HEAD + "f = lambda x: jnp.arctan2(x, 1.25) * 7.5\nargs = (np.float64(2),)"
    found = snippet.load_source(source, Path("model.py"))
    program = cx.lower(found.f, found.args)
    code = choice.generate(program, generator="auto", structural_zeros=False, target=None).plan.code
    assert code.image in cx.compile_program(program, disk_cache=False)[0]._saved.plans[0]
    text = run("assembly", source).text
    assert f"in {sum(end - start for start, end in code.text_ranges):,} bytes" in text
    assert all(f"\n{name}:\n" in text for name in code.symbols)
    assert all(name in text for name in code.imports) and code.imports


def test_the_plan_lists_every_step(run):
    source = HEAD + (
        "def f(x):\n    for _ in range(44): x = jnp.sin(x) * jnp.linalg.eigvalsh(x)\n"
        "    return x\n"
        "args = (jnp.ones((16, 16)),)"
    )
    text = run("plan", source).text
    assert text.count("  custom call lapack") == 44 and "more lines" not in text


LOOP = "jax.lax.while_loop(lambda y: y[0] < 9, lambda y: y * y, x)"
OWN_RULE = (
    "g = jax.custom_vjp(lambda x: x * x)\ng.defvjp(lambda x: (x * x, x), lambda x, c: (x * c,))\n"
)


@pytest.mark.parametrize(
    "definition",
    [
        "f = lambda x: x**3\nargs = (jnp.ones(3),)",
        "f = lambda n, i, x: x**n * i\nargs = (2, np.int32(1), jnp.ones(3))\nstatic_argnames = 'n'",
        "f = lambda n, x: x**n\nargs = ()\nkwargs = dict(n=2, x=jnp.ones(3))\nstatic_argnums = 0",
        f"f = lambda x: {LOOP}\nargs = (jnp.ones(3),)",
        OWN_RULE + "f = jax.jit(lambda x: g(x))\nargs = (jnp.ones(3),)",
    ],
)
def test_derivatives_have_the_right_shape(run, definition):
    for mode, shape in {"gradient": "3", "jacobian": "3x3", "hessian": "3x3"}.items():
        assert f"-> (tensor<{shape}xf32>" in run("stablehlo", HEAD + definition, mode=mode).lines[1]
    assert run("trace", HEAD + definition, mode="hessian").facts["subject"].endswith("sum(f) by x")


def test_integers_have_no_derivative(run):
    source = HEAD + "f = lambda n: n * 2.0\nargs = (3,)"
    assert "no real floating-point argument" in run("sparsity", source, state="unavailable").text


def test_sparsity_is_drawn(run):
    assert run("sparsity").lines[3:] == [
        "■ ■ ■ ■",
        "",
        "== Hessian of f by x",
        "4 x 4, nonzeros: 9 (56.2%)",
        run("sparsity").lines[7],
        "■ ■ · ·",
        "■ ■ ■ ·",
        "· ■ ■ ■",
        "· · ■ ·",
    ]
    wide = run("sparsity", HEAD + "f = jnp.sin\nargs = (jnp.ones(160),)").lines
    assert wide[3] == "Each dot covers 2 x 2 entries."
    assert [row[1:-1].replace("\u2800", " ").rstrip() for row in wide[5:-1]] == [
        "  " * row + "⠑⢄" for row in range(20)
    ]


def test_one_edit_does_not_affect_the_next(run, tmp_path):
    revisions, path = itertools.count(), tmp_path / "model.py"
    neighbour = tmp_path / "neighbour_of_model.py"

    def jaxpr(source):
        source = HEAD + source + "\nargs = (jnp.ones(2),)"
        return run("jaxpr", source, path=path, revision=next(revisions)).text

    assert "f64[2]" in jaxpr("jax.config.update('jax_enable_x64', True); f = jnp.sin")
    assert "f32[2]" in jaxpr("f = jnp.sin")
    neighbour.write_text(HEAD + "jax.config.update('jax_enable_x64', True); f = jnp.sin")
    for _ in range(2):
        assert "f64[2] = sin" in jaxpr("from neighbour_of_model import f")
    neighbour.write_text(HEAD + "f = jnp.cos")
    assert "f32[2] = cos" in jaxpr("from neighbour_of_model import f")
