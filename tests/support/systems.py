"""What only some operating systems have."""

import sys

import pytest

IS_LINUX, IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"

needs_cpu_plugin = pytest.mark.skipif(not IS_LINUX, reason="only Linux has a CPU plugin")
needs_linux = pytest.mark.skipif(not IS_LINUX, reason="it uses Linux's tools, names or /proc")
needs_posix = pytest.mark.skipif(IS_WINDOWS, reason="it uses fork, signals or permissions")
