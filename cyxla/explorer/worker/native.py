"""What cyxla makes of a function: its plan, its machine code, and the time of a call."""

import base64
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...snippet import Snippet
from ..protocol import Result, plain_lines
from . import Unavailable

try:
    from cyxla import timing
    from cyxla.compiler import compile_program
    from cyxla.direct import listing
    from cyxla.errors import NotFound
    from cyxla.function import lower_call
    from cyxla.program.inspection import Inspection
    from cyxla.program.shapes import with_values

    from . import lineage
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
        self._seen = Inspection(str(snippet.path))
        with self._seen.active():
            program, self._parameters, _ = lower_call(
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
                    program, disk_cache=False, structural_zeros=structural_zeros
                )
            except NotFound as error:
                raise Unavailable(str(error)) from None
        self._is_direct = self._executable.engine == "direct"
        self._is_ours = self._is_direct and self._seen.generated.generator == "unrolled"

    def plan(self) -> Result:
        """The engine, why it was chosen, every step, and the work of each line."""
        text = self._executable.explain()
        if self._is_direct and " more lines" in text:
            plan = self._seen.generated.plan
            text = text.replace(listing.describe(plan), listing.describe(plan, sys.maxsize))
        if self._structural_zeros:
            text += "\nstructural zeros: products with a compile-time zero are dropped"
        result = Result(lines=plain_lines(text), facts={"engine": self._executable.engine})
        result.origins = [()] * len(result.lines)
        for line, origin in lineage.work(self._seen) if self._is_ours else ():
            result.lines.append(line)
            result.origins.append(origin)
        return result

    def stages(self) -> Result:
        """Our own compiler's representations."""
        if not self._is_ours:
            raise Unavailable("XLA compiles this program, and not cyxla. The Plan pane says why.")
        return lineage.stages(self._seen)

    def code(self) -> Result:
        """The linked image. The explorer disassembles it, so no disassembler is needed here."""
        if not self._is_direct:
            raise Unavailable(
                "This program runs on the pjrt engine, whose plugin keeps its code to itself. "
                "The Plan pane says why."
            )
        code = self._seen.generated.plan.code
        origins = lineage.addresses(self._seen) if self._is_ours else []
        image = base64.b64encode(code.image).decode()
        return Result(facts=vars(code) | {"image": image, "origins": origins})

    def _loop(self) -> timing.Loop:
        random = np.random.default_rng(0)
        examples = self._parameters.flatten(self._snippet.args, dict(self._snippet.kwargs))
        values = [with_values(example, random) for example in examples]
        return timing.native_loop(self._executable, values)

    def time(self, rival: "Native | None" = None) -> Result:
        """Runs it from C, on the snippet's arguments. A rival takes turns with it."""
        loops = {"now": self._loop()} | ({"before": rival._loop()} if rival else {})
        return Result(facts=timing.seconds_per_call(loops))
