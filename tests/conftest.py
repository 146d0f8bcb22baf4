import os
import signal

import pytest
from systems import needs_cpu_plugin

import cyxla as cx


def pytest_collection_modifyitems(items):
    """A case whose parameter is the pjrt engine runs where there is a plugin for it."""
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(isinstance(value, str) and value == "pjrt" for value in values):
            item.add_marker(needs_cpu_plugin)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keeps the user's cache and settings out of the tests, and of the processes they start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CYXLA_PLATFORM", "CYXLA_PJRT_PLUGIN", "CYXLA_LAPACK", "CYXLA_CACHE_SIZE"):
            patch.delenv(name, raising=False)
        patch.setenv("CYXLA_CACHE_DIR", os.fspath(tmp_path_factory.mktemp("cache")))
        patch.setenv("CYXLA_STRICT", "1")  # an internal error raises, and does not fall back
        yield


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c():
    """A shell's background job ignores SIGINT, and so would the tests of Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache for one test."""
    monkeypatch.setenv("CYXLA_CACHE_DIR", os.fspath(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def clean_plugins(monkeypatch):
    """Lets a test choose plugins without changing the default for later tests."""
    from cyxla.plugins import clients

    monkeypatch.setattr(clients, "_initialized", {})
    monkeypatch.setattr(clients, "_automatic", {})


@pytest.fixture(params=["kernels", "auto", "pjrt"])
def way(request):
    """The options for each way to run a program."""
    return {"generator": "kernels"} if request.param == "kernels" else {"engine": request.param}


@pytest.fixture
def build(way):
    """Compiles a function for example arguments, in each way."""

    def compile_function(function, *examples, **lowering):
        return cx.compile_program(cx.lower(function, examples, **lowering), **way)[0]

    return compile_function
