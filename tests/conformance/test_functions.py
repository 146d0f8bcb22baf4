"""One suite for every way of running, against jax.jit."""

import pytest
import tiers
from agreement import assert_agrees, reference
from conformance_cases import CASES
from random_programs import random_program
from systems import IS_LINUX

import cyxla as cx


def check_every_way(function, args, *, needs_plugin=False):
    program, expected = cx.lower(function, args), reference(function, *args)
    ways = [{"engine": "pjrt"}] * IS_LINUX + [{"engine": "auto"}]
    if not needs_plugin:
        ways.append({"generator": "kernels"})
    for way in ways:
        executable, _ = cx.compile_program(program, disk_cache=False, **way)
        try:
            assert_agrees(executable.run(args), expected)
            assert executable.engine == "direct" or way["engine"] == "pjrt"
        except AssertionError as error:
            error.add_note(executable.explain())
            raise


def test_the_suite_is_broad():
    assert len(CASES) >= 150


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jax(name):
    case = CASES[name]
    check_every_way(case.f, case.args, needs_plugin=case.needs_plugin)


@pytest.mark.parametrize("seed", tiers.first(8, range(24)))
def test_random_program_agrees_with_jax(seed):
    check_every_way(*random_program(seed))
