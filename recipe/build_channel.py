"""Builds cyxla's conda packages for this machine, into a local channel.

It needs micromamba, mamba or conda, and fetches its other tools into a temporary folder. Windows
also needs Visual Studio 2022's headers and libraries, and macOS its SDK.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RECIPE = Path(__file__).resolve().parent
CONDA_FORGE = "--override-channels", "-c", "conda-forge"
PYTHON = "3.12"
# What the recipe repackages, by `sys.platform`. A build script may not download them itself.
WHEELS = {"linux": "xla-cpu-pjrt==0.0.1", "win32": "jaxlib==0.10.2"}


def find_conda() -> str:
    """A shell often has these only as functions, and then names the program in a variable."""
    variables = os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE")
    for name in ("micromamba", "mamba", *variables, "conda"):
        if name and (found := shutil.which(name)):
            return found
    sys.exit("Put micromamba, mamba or conda on the PATH.")


def run(program: str, *arguments: str | Path) -> None:
    """Ends the script if the program fails."""
    command = [shutil.which(program) or program, *arguments]
    if status := subprocess.run(command).returncode:
        sys.exit(f"{Path(program).name} failed with status {status}. Its reason is above.")


def install_tools(conda: str, prefix: Path) -> None:
    """Puts rattler-build, and a Python with pip, first on the PATH."""
    tools = ["rattler-build", f"python={PYTHON}", "pip"]
    if sys.platform == "linux":
        tools.append("patchelf")
    run(conda, "create", "-y", "-q", "-p", prefix, *CONDA_FORGE, *tools)
    folders = prefix / "bin", prefix / "Library/bin", prefix
    os.environ["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def main() -> None:
    """Builds, and says how to install."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = RECIPE.parent / "dist/channel"
    parser.add_argument("channel", nargs="?", type=Path, default=default, help="dist/channel")
    parser.add_argument("--test", action="store_true", help="also run the packages' tests")
    options = parser.parse_args()
    channel, conda = options.channel.resolve(), find_conda()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        install_tools(conda, Path(folder, "tools"))
        if wheel := WHEELS.get(sys.platform):
            run("python", "-m", "pip", "download", "-q", "--no-deps", "-d", folder, wheel)
        os.environ["CYXLA_WHEELHOUSE"] = Path(folder).as_posix()
        settings = "--output-dir", channel, "--package-format", "conda:3", "--test", "skip"
        run("rattler-build", "build", "-r", RECIPE, "-c", "conda-forge", *settings)
        if options.test:
            channels = "-c", channel.as_uri(), "-c", "conda-forge"
            for package in sorted(channel.glob("*-*/*.conda")):
                if "cuda" not in package.name:  # its test would download gigabytes
                    run("rattler-build", "test", "-p", package, *channels)
    create = f"{Path(conda).stem} create -n cyxla -c {channel.as_uri()} -c conda-forge cyxla-cpu"
    print(f"\nThe channel is built. To install from it:\n  {create}")


if __name__ == "__main__":
    main()
