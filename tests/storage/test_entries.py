"""Files of several functions and arrays, and files that travel to older CPUs."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from building import CYXLA, NATIVE, compile_native, helper, python, run

import cyxla as cx
from cyxla.direct import encoding, targets
from cyxla.storage import container, format
from cyxla.storage.words import blob, words

X = np.array([1.0, 2.0, 4.0])
ARRAYS = {
    "rows": np.arange(6, dtype=">i4").reshape(2, 3).T,
    "empty": np.zeros((0, 2), np.complex64),
    "tolérance": 0.5,
}
on_x86 = pytest.mark.skipif(targets.HOST != "x86_64", reason="it names baselines of x86-64")


def chain(x):
    return x[1:] * x[:-1] ** 2


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("entries") / "model.cyxla"
    functions = {"chain": cx.compile(chain, X), "slope": cx.sparse_jacobian(chain, X)}
    cx.save(path, {"start": X, **functions, **ARRAYS})
    return path


def test_each_entry_loads_by_name(model):
    assert cx.load(model)(X).tolist() == cx.load(model, name="chain")(X).tolist() == [2, 16]
    slope = cx.load(model, name="slope")
    assert slope(X).tolist() == [4, 1, 16, 4] and cx.load(model).pattern is None
    for pattern in (slope.pattern, pickle.loads(pickle.dumps(slope)).pattern):
        assert (pattern.rows.tolist(), pattern.cols.tolist()) == ([0, 0, 1, 1], [0, 1, 1, 2])
        assert (pattern.shape, pattern.is_symmetric) == ((2, 3), False)
    for name, array in ARRAYS.items():
        found = cx.load(model, name=name)
        np.testing.assert_array_equal(found, array)
        assert found.dtype.name == np.asarray(array).dtype.name and found.flags.writeable


def test_saving_again_loses_nothing(model, tmp_path):
    cx.load(model).save(tmp_path / "whole")
    cx.save(tmp_path / "all", cx.load_all(model))
    assert (
        (tmp_path / "whole").read_bytes() == (tmp_path / "all").read_bytes() == model.read_bytes()
    )
    cx.load(model, name="slope").save(tmp_path / "one")
    assert list(cx.load_all(tmp_path / "one")) == ["slope"]


def test_loading_and_saving_need_no_jax(model, tmp_path):
    code = """
        import sys, cyxla as cx
        sys.modules["jax"] = None
        cx.save(sys.argv[2], cx.load_all(sys.argv[1]))
        print(cx.load(sys.argv[2], name="slope").pattern.cols)
    """
    assert python(code, model, tmp_path / "again") == "[0 1 1 2]\n"


def test_a_compiled_hessian_keeps_its_pattern_through_the_cache(tmp_path, cache_folder):
    hessian = cx.sparse_hessian(lambda x: chain(x).sum(), X)
    for _ in range(2):
        cx.compile(hessian, X).save(tmp_path / "f")
        pattern = cx.load(tmp_path / "f").pattern
        assert pattern.is_symmetric and pattern.rows.tolist() == hessian.rows.tolist()


def test_inspect_lists_them(model):
    printed = run(*CYXLA, "inspect", model).stdout
    assert "rows: int32[3, 2]" in printed and "4 entries of 2 by 3" in printed
    assert "chain" not in run(*CYXLA, "inspect", model, "--name", "rows").stdout


def test_from_c(model):
    assert run(helper("entries.c"), model).stdout.splitlines() == [
        "start float64 chain slope rows int32 empty complex64 tolérance float64",
        "0,0=4 0,1=1 1,1=16 1,2=4",
        "6 The file has nothing named 'slop'. It holds: 'start', 'chain', 'slope', 'rows', "
        "'empty', 'tolérance'.",
        "1 'start' is an array. Use cyxla_file_array.",
        "1 'chain' is a function. Use cyxla_file_load.",
    ]


def test_from_cpp(model, tmp_path):
    program = compile_native(tmp_path / "entries", NATIVE / "entries.cc")
    assert run(program, model).stdout.splitlines() == [
        "6 entries; 2 16; 4 nonzeros",
        "'x' must hold 3 of float64, but holds 2 of float64.",
        "'result' must hold 2 of float64, but holds 2 of float32.",
        "'x' must hold 3 of float64, but holds 1 of int64.",
        "The function takes 1 inputs, but got 0.",
        "'rows' is an array of int32. Ask for that type.",
        "absent: Cannot open the file: No such file or directory.",
    ]
    strict = "-std=c++17", "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion", "-Werror"
    run("c++", *strict, f"-I{cx.get_include()}", "-fsyntax-only", NATIVE / "entries.cc")


def test_bad_entries(model, tmp_path):
    f, path = cx.compile(chain, X), tmp_path / "f"
    for entries, options, message in [
        ([f], {}, "takes a dict"),
        ({"a\0b": f}, {}, "cannot be a name"),
        ({"f": chain}, {}, "has not been compiled"),
        ({"f": {"a": 1}}, {}, "array of numbers"),
        ({"f": [[1], [1, 2]]}, {}, "is no array"),
        ({"f": np.ma.masked_less(X, 2)}, {}, "mask"),
        ({"f": f}, {"target": "x86-64"}, "nothing to compile"),
    ]:
        with pytest.raises(cx.ArgumentError, match=message):
            cx.save(path, entries, **options)
    assert not path.exists()
    with pytest.raises(cx.NotFound, match=r"nothing named 'slop'\. It holds: 'start', 'chain'"):
        cx.load(model, name="slop")
    cx.save(path, {"x": X})
    with pytest.raises(cx.FileError, match="holds no function"):
        cx.load(path)


def test_damaged_arrays_and_patterns_are_refused_by_both_readers(model, tmp_path):
    def with_pattern(*pieces):
        function = format.named(format.entries(model.read_bytes()), "chain")
        ((_, contents),) = container.sections(container.unseal(format.encode(function)), ["FUNC"])
        pattern = container.section("SPAR", b"".join(pieces))
        return container.section("FUNC", bytes(contents) + pattern)

    for section, message in [
        (
            container.section("ARRY", blob("a") + words(13) + blob(words(2)) + blob(bytes(8))),
            "shape",
        ),
        (with_pattern(words(2, 3, 0), blob(words(0)), blob(words(0))), "does not match"),
        (with_pattern(words(2, 3, 0), blob(words(0, 2)), blob(words(0, 0))), "outside its matrix"),
        (with_pattern(words(2, 3, 0), blob(words(0, 1)), blob(words(0, -1))), "outside its matrix"),
    ]:
        (tmp_path / "f").write_bytes(container.seal(section))
        with pytest.raises(cx.FileError, match=message):
            cx.load_all(tmp_path / "f")
        assert message in run(helper("entries.c"), tmp_path / "f", status=1).stderr


def features(path):
    return [set(encoding.requirements(x)[2]) for x in format.decode(path.read_bytes()).plans]


@on_x86
@pytest.mark.parametrize("generator", ["auto", "kernels"])
def test_a_file_gets_plans_for_older_cpus_unless_told_not_to(generator, tmp_path):
    f, path = cx.compile(jnp.tanh, X, generator=generator), tmp_path / "f"
    f.save(path)
    plans = features(path)
    assert plans[-1] == set(targets.baseline_features("x86-64"))
    assert (set(targets.baseline_features("x86-64-v3")) in plans) == targets.runs_here("x86-64-v3")
    f.save(path, baseline=False)
    assert features(path) == plans[:1]
    cx.load(path).save(path)
    assert features(path) == plans
    cx.compile(jnp.tanh, X, target="x86-64-v2").save(path)
    assert len(features(path)) == 1


@on_x86
@pytest.mark.system_tools
@pytest.mark.parametrize("cpu", ["Haswell", "core2duo"])
def test_a_default_file_runs_on_an_older_cpu(cpu, tmp_path):
    def run_there(*options, status):
        run(*CYXLA, "compile", "sin3", *options, cwd=tmp_path)
        command = "qemu-x86_64", "-cpu", cpu, helper("run_file.c"), "sin3.cyxla", 0, 1, 2
        return run(*command, cwd=tmp_path, env={"CYXLA_PJRT_PLUGIN": "absent"}, status=status)

    printed = run_there(status=0).stdout
    np.testing.assert_allclose(np.array(printed.split(), float), 2 * np.sin([0, 1, 2]))
    if cpu == "core2duo":
        assert "CPU" in run_there("--no-baseline", status=5).stderr
