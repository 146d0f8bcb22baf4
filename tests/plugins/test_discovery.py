"""Finding plugins, and setting accelerators up. GPUs and TPUs are mocks here."""

import shutil

import numpy as np
import pytest
from building import helper, mock_plugin, python, run
from unrolling import needs_a_plugin

import cyxla as cx
from cyxla.plugins import discovery

pytestmark = pytest.mark.usefixtures("clean_plugins")
X = np.ones(3, np.float32)


def place(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, destination)


def add_entry_point(folder, platform, module_text):
    (folder / f"{platform}_mock.py").write_text(module_text)
    info = folder / f"{platform}_mock-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {platform}_mock\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[cyxla.plugins]\n{platform} = {platform}_mock:plugin\n"
    )


def chosen(**options):
    function = cx.compile(lambda x: 2 * x, X, **options)
    assert function(X).tolist() == [2, 2, 2]
    return function.executable.explain()


def test_the_order_of_choices(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    vendors = place(mock_plugin("rocm"), tmp_path / "jax_plugins/xla_rocm7/xla_rocm_plugin.so")
    assert "direct, on cpu" in chosen()
    assert str(vendors) in chosen(platform="gpu")
    monkeypatch.setenv("CYXLA_PLATFORM", " ROCm ")
    assert str(vendors) in chosen()
    entry = place(vendors, tmp_path / "entry.so")
    add_entry_point(tmp_path, "rocm", f"def plugin(): return {str(entry)!r}, {{'a': 1}}")
    assert str(entry) in chosen()
    named = place(vendors, tmp_path / "named.so")
    monkeypatch.setenv("CYXLA_PJRT_PLUGIN", str(named))
    assert str(named) in chosen()
    monkeypatch.delenv("CYXLA_PLATFORM")
    assert f"on rocm\nwhy: only a plugin reaches rocm\nplugin: {named}" in chosen()
    cx.initialize(mock_plugin("cuda"))
    assert str(mock_plugin("cuda")) in chosen()
    assert str(named) in chosen(platform="rocm")
    assert "xla_cpu_pjrt" in chosen(platform="cpu", engine="pjrt")


@pytest.mark.parametrize("platform", ["cpu", "rocm", "tpu"])
def test_a_missing_plugin_says_what_to_install(platform, monkeypatch):
    program = cx.lower(needs_a_plugin, [X], platform=platform)
    monkeypatch.setattr(discovery, "installed", lambda platform: iter(()))
    with pytest.raises(cx.NotFound, match=f"No PJRT plugin for {platform}") as caught:
        cx.compile_program(program)
    assert discovery.remedy(platform) in str(caught.value)


def install_jax(folder, version, installer):
    info = folder / f"jax-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: jax\nVersion: {version}\n")
    (info / "INSTALLER").write_text(f"{installer}\n")


@pytest.mark.parametrize(
    ("version", "installer", "command"),
    [
        ("0.12.2", "pip", '`pip install "jax[{}]>=0.10.2,<=0.12.2"`'),
        ("0.13.0.dev1+abc", "uv", '`uv pip install "jax[{}]>=0.10.2,<=0.13.0.dev1"`'),
        ("0.10.2", "conda", '`pip install "jax[{}]==0.10.2"`'),
    ],
)
def test_the_remedy_suits_the_installed_jax(version, installer, command, tmp_path, monkeypatch):
    install_jax(tmp_path, version, installer)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(discovery, "machine", lambda: "x86_64")
    for platform, extra in {"cuda": "cuda13", "rocm": "rocm7-local", "tpu": "tpu"}.items():
        assert command.format(extra) in discovery.remedy(platform, "linux")


def test_the_remedy_needs_no_jax(monkeypatch):
    monkeypatch.setattr(discovery, "machine", lambda: "x86_64")
    with monkeypatch.context() as patch:
        patch.setattr("sys.path", [])
        remedy = discovery.remedy("tpu", "linux")
    assert '`pip install "jax[tpu]>=0.10.2"`' in remedy


@pytest.mark.parametrize(
    ("platform", "system", "machine", "ending"),
    [
        ("cpu", "darwin", "arm64", "macOS, so the direct engine runs alone"),
        ("cpu", "win32", "AMD64", "Windows, so the direct engine runs alone"),
        ("cuda", "win32", "AMD64", "Windows"),
        ("rocm", "linux", "aarch64", "Linux on aarch64"),
    ],
)
def test_no_install_is_suggested_that_would_fail(platform, system, machine, ending, monkeypatch):
    monkeypatch.setattr(discovery, "machine", lambda: machine)
    assert discovery.remedy(platform, system) == f"None is published for {ending}"


def test_rocm_10_is_newer_than_rocm_7(tmp_path, monkeypatch):
    for name in ("xla_rocm7", "xla_rocm10"):
        place(__file__, tmp_path / "jax_plugins" / name / "xla_rocm_plugin.so")
    monkeypatch.syspath_prepend(tmp_path)
    assert discovery.find("rocm").source == "the package xla_rocm10"


def test_the_plugin_loads_only_when_it_is_needed():
    printed = python("""
        import numpy as np, jax.numpy as jnp, cyxla as cx
        for function in (jnp.fft.fft, lambda x: jnp.fft.fft(x).at[np.array([1, 1])].multiply(2j)):
            engine = cx.compile(function, np.ones(4)).executable.engine
            print(engine, "xla_cpu_pjrt" in open("/proc/self/maps").read())
    """)
    assert printed.split() == ["direct", "False", "pjrt", "True"]


def test_a_tpu_library_is_not_opened_without_chips(tmp_path, monkeypatch):
    """The file is the mock under the vendor's name."""
    library = place(mock_plugin("tpu"), tmp_path / "libtpu.so")
    monkeypatch.setenv("TPU_LIBRARY_PATH", str(library))
    for attempt in (lambda: chosen(platform="tpu"), lambda: cx.initialize(library)):
        with pytest.raises(cx.PluginError, match="no TPU chip"):
            attempt()
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert str(library) not in maps.read()
    monkeypatch.setattr("cyxla.jax_private.backends.tpu_chip_count", lambda: 4)
    assert str(library) in chosen(platform="tpu")


KERNELS = {
    "_solver": ["cusolver_getrf_ffi", "cusolver_old"],
    "_linalg": ["cu_lu_pivots_to_permutation", "cu_cholesky_update_ffi"],
    "_prng": ["cu_threefry2x32_ffi"],
    "_sparse": ["cusparse_gtsv2_ffi"],
    "_math": ["cu_lgamma_ffi"],
    "_hybrid": ["cuhybrid_eig_real"],
}


def test_cuda_is_set_up_as_jax_does(tmp_path):
    """With a mock of each of the vendor's packages, in a process that has never lowered."""
    import jaxlib

    plugin = place(mock_plugin("cuda"), tmp_path / "jax_plugins/xla_cuda12/xla_cuda_plugin.so")
    cublas = place(
        helper("probes.c", name="probes.so"), tmp_path / "nvidia/cublas/lib/libcublas.so.12"
    )
    package = tmp_path / "jax_cuda12_plugin"
    package.mkdir()
    (package / "__init__.py").write_text(f"__version__ = {jaxlib.__version__!r}")
    for module, targets in KERNELS.items():
        (package / f"{module}.py").write_text(
            "from cyxla._runtime import make_capsule\n"
            f"def registrations(): return {{name: make_capsule(64) for name in {targets}}}\n"
            "def initialize(): print('initialized', __name__)\n"
        )
    targets = [target for targets in KERNELS.values() for target in targets]
    calls = "".join(f"stablehlo.custom_call @{target}() : () -> ()\n" for target in targets)
    text = f"func.func @main() {{\n{calls}return }}"
    printed = python(
        """
        import ctypes, sys, cyxla as cx
        folder, text, plugin, cublas = sys.argv[1:]
        program = cx.lower(text, platform="cuda")
        sys.path.insert(0, folder)
        for _ in range(2):
            cx.compile_program(program)
        log = ctypes.CDLL(plugin).mock_log
        log.restype = ctypes.c_char_p
        print(log().decode(), cublas in open("/proc/self/maps").read(), sep="")
        """,
        *(tmp_path, text, plugin, cublas),
    )
    handlers = [f"handler {target} {int(target != 'cusolver_old')}" for target in sorted(targets)]
    first = ["initialized jax_cuda12_plugin._hybrid", "option preallocate 0"]
    assert printed.splitlines() == [*first, *handlers, "True"]


def test_info_tells_what_works_and_why_not(tmp_path):
    add_entry_point(tmp_path, "old", f"plugin = {str(mock_plugin('cpu', '-DMOCK_MINOR=54'))!r}")
    add_entry_point(tmp_path, "broken", "raise ImportError('no driver')")
    printed = run("cyxla", "info", env={"PYTHONPATH": tmp_path}).stdout
    for part in (
        "PJRT 0.81, StableHLO 1.13.3",
        "cannot be used: The plugin",
        "has PJRT version 0.54",
        "ImportError: no driver",
        f"tpu: not installed. {discovery.remedy('tpu')}",
    ):
        assert part in printed
