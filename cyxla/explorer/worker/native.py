"""What cyxla makes of a function: its plan, its machine code, and the time of a call."""

import base64
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...snippet import Snippet
from ..protocol import Result, plain_lines
from . import Unavailable

try:
    from cyxla import timing
    from cyxla.compiler import compile_program
    from cyxla.direct import choice, listing
    from cyxla.direct.plan import Plan
    from cyxla.errors import NotFound
    from cyxla.function import lower_call
    from cyxla.program.shapes import with_values
except ImportError as error:
    raise Unavailable(
        f"This pane needs cyxla, which {sys.executable} cannot import ({error}). Install it "
        "there, or name another interpreter with --python."
    ) from None


class Native:
    """A function as `cyxla compile` would compile it, though never from or to the disk cache."""

    def __init__(
        self, function: Callable[..., Any], snippet: Snippet, platform: str, structural_zeros: bool
    ) -> None:
        self._snippet, self._structural_zeros = snippet, structural_zeros
        self._program, self._parameters, _ = lower_call(
            function,
            snippet.args,
            snippet.kwargs,
            snippet.static_argnums,
            snippet.static_argnames,
            platform=platform,
            host_callbacks=True,
        )
        try:
            self._executable, _ = compile_program(
                self._program, disk_cache=False, structural_zeros=structural_zeros
            )
        except NotFound as error:
            raise Unavailable(str(error)) from None

    @cached_property
    def _plan(self) -> Plan:
        """Generated again, since an executable keeps its plan only in encoded form."""
        return choice.generate(
            self._program, generator="auto", structural_zeros=self._structural_zeros, target=None
        ).plan

    def plan(self) -> Result:
        """The engine, why it was chosen, and every step."""
        text = self._executable.explain()
        if self._executable.engine == "direct" and " more lines" in text:
            whole = listing.describe(self._plan, sys.maxsize)
            text = text.replace(listing.describe(self._plan), whole)
        if self._structural_zeros:
            text += "\nstructural zeros: products with a compile-time zero are dropped"
        return Result(lines=plain_lines(text), facts={"engine": self._executable.engine})

    def code(self) -> Result:
        """The linked image. The explorer disassembles it, so no disassembler is needed here."""
        if self._executable.engine != "direct":
            raise Unavailable(
                "This program runs on the pjrt engine, whose plugin keeps its code to itself. "
                "The Plan pane says why."
            )
        code = self._plan.code
        return Result(facts=vars(code) | {"image": base64.b64encode(code.image).decode()})

    def _loop(self) -> timing.Loop:
        random = np.random.default_rng(0)
        examples = self._parameters.flatten(self._snippet.args, dict(self._snippet.kwargs))
        values = [with_values(example, random) for example in examples]
        return timing.native_loop(self._executable, values)

    def time(self, rival: "Native | None" = None) -> Result:
        """Runs it from C, on the snippet's arguments. A rival takes turns with it."""
        loops = {"now": self._loop()} | ({"before": rival._loop()} if rival else {})
        return Result(facts=timing.seconds_per_call(loops))
