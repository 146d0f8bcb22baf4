"""Finding the solvers, and the solvers' tests again on each library that they support."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest
from building import compile_native
from solver_models import HS071, HS071_FUN

import cyxla as cx
from cyxla.solvers import cvode, ipopt
from cyxla.solvers.cvode.library import SEARCHES
from cyxla.solvers.ipopt.library import SEARCH as IPOPT
from cyxla.solvers.ocp.fatrop import SEARCH as FATROP

CVODE, IDA = SEARCHES.values()


@pytest.mark.parametrize(
    ("search", "advice"),
    [(IPOPT, "casadi"), (FATROP, '"casadi'), (CVODE, "scikit-sundae"), (IDA, "scikit-sundae")],
)
def test_a_missing_solver_says_how_to_install_it(search, advice):
    nowhere = dataclasses.replace(search, names=("libabsent.so.1",), package="absent")
    with pytest.raises(cx.NotFound, match=f"was not found.*pip install {advice}"):
        nowhere.open(None)


@pytest.mark.parametrize("search", [IPOPT, FATROP, CVODE, IDA])
def test_a_wheel_is_enough(search):
    only_wheel = dataclasses.replace(search, names=("libabsent.so.1",))
    assert [only_wheel.open(None)._name] == search.in_wheels()


def test_a_given_path_is_never_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("CYXLA_IPOPT", str(tmp_path / "absent.so"))
    with pytest.raises(cx.NotFound, match=r"cannot be opened from .*absent\.so"):
        ipopt.minimize(**HS071)
    assert ipopt.minimize(**HS071, library=IPOPT.in_wheels()[0]).fun == pytest.approx(HS071_FUN)
    with pytest.raises(cx.NotFound, match="is not CVODE"):
        cvode.solve(lambda t, y: y, 1.0, [0, 1], library=cx.get_library())
    with pytest.raises(cx.ArgumentError, match="no path"):
        ipopt.minimize(**HS071, library=3)


@pytest.mark.parametrize(("index", "number"), [("int", "float"), ("long", "double")])
def test_an_ipopt_of_other_types_is_refused(tmp_path, index, number):
    (source := tmp_path / "ipopt.cc").write_text(f"""
        extern "C" void CreateIpoptProblem() {{}}
        namespace Ipopt {{
        void IpBlasCopy({index}, const {number} *, {index}, {number} *, {index}) {{}}
        }}
    """)
    library = compile_native(tmp_path / "libipopt.so", source, "-shared", "-fPIC")
    with pytest.raises(cx.Unsupported, match="single precision or 64-bit indices"):
        ipopt.minimize(**HS071, library=library)


def test_a_library_that_needs_a_newer_libstdcxx_is_explained(monkeypatch):
    def refuse(path):
        raise OSError(f"libstdc++.so.6: version `CXXABI_1.3.15' not found (required by {path})")

    monkeypatch.setattr("cyxla.solvers.libraries.Library", refuse)
    with pytest.raises(cx.NotFound, match=r"LD_PRELOAD=/env/lib/libstdc\+\+\.so\.6"):
        IPOPT.open("/env/lib/libipopt.so.3")


@pytest.mark.system_solvers
@pytest.mark.parametrize(
    ("tests", "search", "library"),
    [
        pytest.param("ipopt", IPOPT, "{wheel}", id="ipopt-wheel"),
        pytest.param("ipopt", IPOPT, "libipopt.so.1", id="ipopt-3.11"),
        pytest.param("ipopt", IPOPT, "{conda}/libipopt.so.3", id="ipopt-conda"),
        pytest.param("cvode", CVODE, "{wheel}", id="sundials-wheel"),
        pytest.param("cvode", CVODE, "libsundials_cvode.so.6", id="sundials-6"),
        pytest.param("cvode", CVODE, "{conda}/libsundials_cvode.so.7", id="sundials-conda"),
    ],
)
def test_on_each_library(tests, search, library):
    conda = Path(os.environ["CYXLA_TEST_CONDA"], "lib")  # .ci/solvers sets it
    settings = {search.variable: library.format(conda=conda, wheel=search.in_wheels()[0])}
    if search is CVODE:
        same = settings[CVODE.variable].replace("_cvode", "_ida")
        settings[IDA.variable] = IDA.in_wheels()[0] if library == "{wheel}" else same
    if "{conda}" in library:
        settings["LD_PRELOAD"] = str(conda / "libstdc++.so.6")
    files = [*Path(__file__).parent.glob(f"test_{tests}*.py")]
    files += [Path(__file__).with_name("test_ida.py")] * (search is CVODE)
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
