"""pyproject.toml, the conda recipe, Meson and the messages agree with each other."""

import re
import runpy
import tomllib
from importlib import metadata

import pytest
import yaml
from building import ROOT
from packaging.requirements import Requirement

from cyxla.plugins import discovery

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
RECIPE = yaml.safe_load((ROOT / "recipe/recipe.yaml").read_text())
OUTPUTS = {output["package"]["name"]: output for output in RECIPE["outputs"]}

EVERYWHERE = {"explore", "ipopt", "ocp", "scip"}
SUNDIALS = {"cvode", "ida"}
LINUX = {"cpu", "cuda12", "cuda13"}
# The extras that have wheels, by `sys.platform` and `platform.machine()`.
SYSTEMS = {
    ("linux", "x86_64"): set(EXTRAS),
    ("linux", "aarch64"): EVERYWHERE | LINUX,
    ("darwin", "arm64"): EVERYWHERE | SUNDIALS,
    ("win32", "AMD64"): EVERYWHERE | SUNDIALS,
}


def names_on(system, machine, requirements):
    facts = {"sys_platform": system, "platform_machine": machine, "python_version": "3.12"}
    parsed = map(Requirement, requirements)
    return {each.name for each in parsed if not each.marker or each.marker.evaluate(facts)}


def plain(specs):
    """A recipe's unconditional requirements, spelled as pyproject.toml spells them."""
    return {spec.replace(" ", "") for spec in specs if isinstance(spec, str) and "${{" not in spec}


@pytest.mark.parametrize("folder", [".", "subprojects/libcyxla"])
def test_the_recipe_has_mesons_version(folder):
    found = re.search(r"^  version: '(.*)'", (ROOT / folder / "meson.build").read_text(), re.M)
    assert RECIPE["context"]["version"] == found[1]


def test_the_recipe_has_the_projects_dependencies():
    needs = OUTPUTS["cyxla"]["requirements"]
    assert plain(needs["run"]) == {"python", *PYPROJECT["project"]["dependencies"]}
    assert plain(needs["host"]) == {"python", "pip", *PYPROJECT["build-system"]["requires"]}


def test_the_recipe_has_the_projects_commands():
    commands = [f"{name} = {value}" for name, value in PYPROJECT["project"]["scripts"].items()]
    assert OUTPUTS["cyxla"]["build"]["python"]["entry_points"] == commands


def test_every_backend_pins_one_jax_that_the_project_allows():
    allowed = {r.name: r.specifier for r in map(Requirement, PYPROJECT["project"]["dependencies"])}
    assert RECIPE["context"]["jax"] in allowed["jax"] & allowed["jaxlib"]
    assert allowed["jax"] == discovery.JAX_FLOOR
    backends = [output for name, output in OUTPUTS.items() if name.startswith("cyxla-")]
    assert len(backends) == 4
    for backend in backends:
        cyxla, jax, jaxlib = backend["requirements"]["run"][:3]
        assert (cyxla, jax) == ("cyxla ==${{ version }}", "jax ==${{ jax }}")
        assert jaxlib.startswith("jaxlib ==${{ jax }} ")


def test_the_script_downloads_the_wheels_that_the_recipe_repackages():
    script = runpy.run_path(str(ROOT / "recipe/build_channel.py"))
    plugin = f"xla-cpu-pjrt=={OUTPUTS['xla-cpu-pjrt']['package']['version']}"
    assert script["WHEELS"] == {"linux": plugin, "win32": f"jaxlib=={RECIPE['context']['jax']}"}
    assert EXTRAS["cpu"][0].startswith(f"{plugin};")
    assert plugin in discovery.VENDORS["cpu"].remedy
    variants = yaml.safe_load((ROOT / "recipe/variants.yaml").read_text())
    assert variants["python"] == [script["PYTHON"]]
    assert f"-cp{script['PYTHON'].replace('.', '')}-" in OUTPUTS["jaxlib"]["source"]["path"]


@pytest.mark.parametrize(("system", "machine"), SYSTEMS)
def test_only_extras_that_have_wheels_add_anything(system, machine):
    adding = {name for name, needs in EXTRAS.items() if names_on(system, machine, needs)}
    assert adding == SYSTEMS[system, machine]
    tools = names_on(system, machine, PYPROJECT["dependency-groups"]["build"])
    assert ("patchelf" in tools) == (system == "linux")


@pytest.mark.parametrize(("system", "machine"), SYSTEMS)
def test_an_install_is_suggested_where_the_extra_has_one(system, machine, monkeypatch):
    monkeypatch.setattr(discovery, "machine", lambda: machine)
    for platform, extra in {"cpu": "cpu", "cuda": "cuda13", "rocm": "rocm", "tpu": "tpu"}.items():
        suggested = "pip install" in discovery.remedy(platform, system)
        assert suggested == bool(names_on(system, machine, EXTRAS[extra])), platform


def test_jax_has_the_extras_that_ours_name():
    """pip only warns of one that is missing, and installs no plugin."""
    jax = metadata.metadata("jax")
    ours = [Requirement(need) for needs in EXTRAS.values() for need in needs]
    apply = [r for r in ours if r.name == "jax" and r.specifier.contains(jax["Version"], True)]
    named = {extra for requirement in apply for extra in requirement.extras}
    assert {"rocm7-local", "tpu"} <= named <= set(jax.get_all("Provides-Extra"))
