"""What Ipopt shares with its process: forks, the exit, standard output and files."""

import ctypes
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from building import python
from solver_models import (
    HS071,
    failing,
)

import cyxla as cx
from cyxla.solvers import ipopt
from cyxla.solvers.ipopt.library import SEARCH, open_ipopt


@pytest.fixture(scope="module")
def hs071():
    return ipopt.Problem(**HS071)


def exit_status_in_a_child(solve):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if solve().success else 1)
        except BaseException as error:
            os._exit(2 if "forked while another thread" in str(error) else 3)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_between_solves_works_and_one_during_a_solve_is_told(hs071):
    assert hs071.solve().success and exit_status_in_a_child(hs071.solve) == 0
    statuses = []

    def fork_on_another_thread(_):
        with ThreadPoolExecutor(1) as pool:
            statuses.append(statuses or pool.submit(exit_status_in_a_child, hs071.solve).result())

    def objective(x, p):
        return (x - failing("", p, fork_on_another_thread)) ** 2

    assert ipopt.minimize(objective, 0.0, params=1.0, host_callbacks=True).success
    assert statuses[0] == 2


def test_python_exits_while_a_daemon_thread_solves_through_host_callbacks():
    printed = python("""
        import threading, jax
        from cyxla.solvers import ipopt

        inside = threading.Event()

        def objective(x, p):
            return jax.numpy.cosh(x - jax.pure_callback(lambda p: inside.set() or p, p, p))

        problem = ipopt.Problem(objective, 600.0, params=1.0, host_callbacks=True)
        threading.Thread(target=lambda: list(iter(problem.solve, None)), daemon=True).start()
        print(inside.wait(60))
    """)
    assert printed == "True\n"


def test_every_numeric_option_gets_a_whole_number_in_silence(hs071, capfd):
    old = open_ipopt(SEARCH.chosen(None)).is_old
    advanced = {} if old else {"print_advanced_options": True}
    hs071.solve(options={"print_options_documentation": True, "print_level": 5, **advanced})
    ctypes.CDLL(None).fflush(None)
    listed = re.findall(r"^(\w+) +\S+ <=? +\( *(\S+)\) <", capfd.readouterr().out, re.MULTILINE)
    options = {name: float(default) for name, default in listed}
    options |= {"kappa_soc": 1, "neg_curv_test_tol": 1, "print_level": 0, "max_iter": 0}
    assert len(options) > 100 and hs071.solve(options=options).nit == 0
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == ""


def test_a_file_of_options_has_the_last_word(hs071, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ipopt.opt").write_text("max_iter 1\n")
    assert hs071.solve(options={"max_iter": 99, "output_file": tmp_path / "log"}).nit == 1
    assert (tmp_path / "log").exists() and hs071.solve(options={"option_file_name": ""}).success
    (tmp_path / "ipopt.opt").write_text("maxiter 1\n")
    with pytest.raises(cx.ArgumentError, match=r"ipopt\.opt"):
        hs071.solve()


def test_options_of_each_type_are_taken_in_silence(hs071, capfd):
    options = {"max_iter": np.int64(50), "max_soc": 5, "mu_init": 1, "tol": jnp.array(1e-7)}
    assert hs071.solve(options=options | {"expect_infeasible_problem": False}).success
    assert capfd.readouterr().out == ""
