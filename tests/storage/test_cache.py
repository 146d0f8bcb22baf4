"""The disk cache."""

import dataclasses
import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import CYXLA, python, run
from systems import IS_WINDOWS, needs_cpu_plugin, needs_posix

import cyxla as cx
from cyxla.storage import cache

pytestmark = pytest.mark.usefixtures("cache_folder")
X = np.array([1.0, 2.0])


@pytest.fixture(scope="module")
def program():
    lowered = cx.lower(lambda x: x * 3, [X])
    cx.compile_program(lowered, generator="kernels")  # a new jaxlib's self-test uses the cache
    return lowered


def compiled(program, **options):
    """Whether it had to be compiled. Either way the answer must be right."""
    executable, statistics = cx.compile_program(program, **options)
    assert executable.run([X])[0].tolist() == [3, 6]
    assert statistics.compiled + statistics.loaded == 1
    assert (statistics.compile_seconds > 0, statistics.load_seconds > 0) == (
        bool(statistics.compiled),
        bool(statistics.loaded),
    )
    return statistics.compiled


def test_a_second_compilation_loads(program, way, cache_folder):
    assert [compiled(program, disk_cache=False, **way), cache_folder.exists()] == [1, False]
    assert [compiled(program, **way) for _ in range(2)] == [1, 0]
    assert compiled(program, disk_cache=False, **way) == 1
    (entry,) = cache_folder.iterdir()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache_folder, entry)]
    assert IS_WINDOWS or modes == [0o700, 0o600]
    assert cx.load(entry).run([X])[0].tolist() == [3, 6]


def test_a_fallback_is_remembered_too():
    program = cx.lower(jnp.fft.fft, [np.ones(64)])
    executables, statistics = zip(*(cx.compile_program(program) for _ in range(2)), strict=True)
    assert [s.loaded for s in statistics] == [0, 1]
    assert executables[0].explain() == executables[1].explain()


@needs_cpu_plugin
def test_what_the_key_covers(program, monkeypatch):
    assert compiled(program) == 1
    assert compiled(cx.lower(lambda x: x * 3, [X])) == 0  # the same, from another line
    assert compiled(program, structural_zeros=True) == 1
    assert compiled(program, engine="pjrt") == 1
    monkeypatch.setattr(cx.Client, "identity", lambda self: "another build")
    assert compiled(program, engine="pjrt") == 1
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert compiled(program) == 1
    monkeypatch.setattr("cyxla.compilation._host", lambda: "another CPU or jaxlib")
    assert compiled(program) == 1
    monkeypatch.setattr(cache, "_installation", lambda: "another cyxla")
    assert compiled(program) == 1


@needs_cpu_plugin
def test_cholesky_in_a_process_that_traces_nothing():
    code = """
        import sys, numpy as np, jax.numpy as jnp, cyxla as cx
        def f(a):
            print("traced")
            return jnp.linalg.cholesky(a)
        a = np.array([[4.0, 2], [2, 5]])
        program = cx.lower(f, [a], cache_key="cholesky, version 1")
        for way in ({"generator": "kernels"}, {"engine": "pjrt"}):
            executable, statistics = cx.compile_program(program, **way)
            print(statistics.loaded, executable.run([a])[0].tolist())
    """
    assert python(code) == "traced\n" + "0 [[2.0, 0.0], [1.0, 2.0]]\n" * 2
    assert python(code) == "1 [[2.0, 0.0], [1.0, 2.0]]\n" * 2


def test_a_lowered_programs_key_covers_shapes_platform_and_settings():
    traces = []

    def lower(*shapes, key="k", **options):
        return cx.lower(lambda x: traces.append(1) or x, shapes, cache_key=key, **options)

    assert lower(X) == lower(X + 1)
    assert len(traces) == 1
    lower(X[:1]), lower(X.astype(np.float32)), lower(X, platform="cuda"), lower(X, key="other")
    with jax.default_matmul_precision("highest"):
        lower(X)
    assert len(traces) == 6


@jax.tree_util.register_static
class Unprintable:
    def __init__(self, power):
        self.power = power

    def __repr__(self):
        return "Unprintable()"


@dataclasses.dataclass
class Polynomial:
    x: object
    order: object


jax.tree_util.register_dataclass(Polynomial, ["x"], ["order"])


def _raising_to(order):
    return lambda x: x**order


STATIC_FIELDS = {
    "number": (lambda order: order, lambda p: p.x**p.order),
    "object": (Unprintable, lambda p: p.x**p.order.power),
    "closure": (_raising_to, lambda p: p.order(p.x)),
    "lambda": ({2: lambda x: x**2, 3: lambda x: x**3}.get, lambda p: p.order(p.x)),
    "nested": (
        {2: lambda x: (lambda: jnp.subtract(6, x))(), 3: lambda x: (lambda: jnp.add(6, x))()}.get,
        lambda p: p.order(p.x),
    ),
    "gradient": (
        {2: (_FOURTH := lambda x: x**4 / 4), 3: jax.grad(_FOURTH)}.get,
        lambda p: p.order(p.x),
    ),
    "jitted": (lambda order: jax.jit(_raising_to(order)), lambda p: p.order(p.x)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", STATIC_FIELDS)
def test_a_lowered_programs_key_covers_static_fields(kind, cache_folder):
    (field, function), traces = STATIC_FIELDS[kind], []
    for order in (2, 3, 2, 3):
        example = Polynomial(np.float64(0), field(order))
        program = cx.lower(lambda p: traces.append(1) or function(p), [example], cache_key="k")
        assert cx.compile_program(program)[0].run([2.0])[0] == 2**order
    assert len(traces) == 2


def test_a_static_field_that_cannot_be_compared_is_never_cached(cache_folder):
    with pytest.warns(UserWarning, match="cache_key='k' is not used"):
        cx.lower(lambda p: p.x, [Polynomial(X, (n for n in ()))], cache_key="k")
    assert not cache_folder.exists()


@pytest.mark.parametrize("engine", ["direct", "pjrt"])
def test_a_damaged_entry_is_compiled_again(program, engine, cache_folder):
    compiled(program, engine=engine)
    (entry,) = cache_folder.iterdir()
    whole = entry.read_bytes()
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (9, 13, 99, -40)]
    for damaged in (b"", whole[: len(whole) // 2], whole + b"\0", *flips):
        entry.write_bytes(damaged)
        assert compiled(program, engine=engine) == 1
    assert compiled(program, engine=engine) == 0


@needs_posix
def test_an_entry_that_others_could_write_is_not_run(program, cache_folder):
    compiled(program)
    (entry,) = cache_folder.iterdir()
    entry.chmod(0o666)
    assert [compiled(program) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_folder(program, code, monkeypatch, cache_folder):
    """The failure is injected, since permissions do not stop root."""

    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("os.replace" if code == errno.ENOSPC else "os.mkdir", refuse)
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    assert [compiled(program) for _ in range(2)] == [1, 1]
    assert not list(cache_folder.glob("*"))


@pytest.mark.parametrize("folder", ["/proc/no/such/folder", __file__])
def test_a_folder_that_cannot_be(program, folder, monkeypatch):
    monkeypatch.setenv("CYXLA_CACHE_DIR", folder)
    assert [compiled(program) for _ in range(2)] == [1, 1]


def test_racing_writers(program, cache_folder):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(compiled, [program] * 8)) >= 1
    assert (len(list(cache_folder.iterdir())), compiled(program)) == (1, 0)


def test_the_oldest_use_goes_first(program, monkeypatch, cache_folder):
    compiled(program)
    file = next(cache_folder.iterdir()).read_bytes()
    cache.clear()
    monkeypatch.setenv("CYXLA_CACHE_SIZE", f"{3.5 * len(file) / 1024:.2f} KiB")
    a, b, c, d = map(cache.key, "abcd")
    for key in (a, b, c):
        cache.put(key, file)
    cache.get(a)
    cache.put(d, file)
    assert [cache.get(key) is not None for key in (a, b, c, d)] == [True, False, True, True]
    monkeypatch.setenv("CYXLA_CACHE_SIZE", "plenty")
    with pytest.warns(UserWarning, match="CYXLA_CACHE_SIZE='plenty'"):
        assert cache.limit() == cache.DEFAULT_LIMIT


def test_the_command_shows_and_clears_only_entries(program, cache_folder):
    compiled(program)
    (cache_folder / "mine.cyxla").write_text("the user's")
    shown = run(*CYXLA, "cache").stdout
    assert (str(cache_folder) in shown, "entries  1" in shown) == (True, True)
    assert "Removed 1 entries" in run(*CYXLA, "cache", "clear").stdout
    assert [path.name for path in cache_folder.iterdir()] == ["mine.cyxla"]
