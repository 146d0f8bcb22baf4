"""One compilation: the choice of engine, and the look-up in the disk cache."""

import contextlib
import dataclasses
import functools
import os

import jaxlib.version

from cyxla import _runtime, progress
from cyxla.compile_options import CompileOptions
from cyxla.direct import targets
from cyxla.direct.packing import with_plan
from cyxla.errors import CyxlaError, NotFound, PerformanceWarning, PluginError, Unsupported, warn
from cyxla.executable import Executable, instantiate
from cyxla.plugins import clients, handlers
from cyxla.plugins.clients import Client
from cyxla.program import inspection
from cyxla.program.lowered import LoweredProgram, first_use
from cyxla.program.packing import source_of
from cyxla.storage import cache, format
from cyxla.storage.format import SavedFunction


@functools.cache
def _host() -> object:
    """What code for this machine depends on."""
    import llvmlite

    features = list(filter(targets.runs_here, targets.BASELINES[targets.HOST]))
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:  # noqa: PTH123
        features += next((line for line in lines if line.startswith(("flags", "Feat"))), "").split()
    return _runtime.cpu_model(), features, jaxlib.version.__version__, llvmlite.__version__


class Compilation:
    """Makes one executable. `compiled` then tells whether the disk cache lacked it."""

    def __init__(
        self,
        program: LoweredProgram,
        options: CompileOptions,
        client: Client | None,
        device: int,
        use_cache: bool,
        threads: int | None = None,
    ) -> None:
        self.program, self.client, self.device, self.threads = program, client, device, threads
        self.use_cache = use_cache and not program.callbacks
        self.compiled = False
        bound = handlers.bind(program.targets, program.platform)
        self.source = dataclasses.replace(source_of(program, bound), options=options)

    def _key(self, *parts: object) -> str:
        if not self.use_cache:  # hashing would copy every constant several times
            return ""
        flags = os.environ.get("XLA_FLAGS")
        return cache.key(format.encode(self.source), _host(), flags, *parts)

    def _cached(self, key: str, client: Client | None = None) -> Executable | SavedFunction | None:
        """An entry that will not load counts as absent. One with nothing compiled is a verdict."""
        if not self.use_cache or not (file := cache.get(key)):
            return None
        with contextlib.suppress(CyxlaError):
            saved = format.decode(file)
            if not saved.plans and not saved.plugin_executable:
                return saved
            return instantiate(saved, client, self.device, threads=self.threads)
        return None

    def _keep(self, key: str, saved: SavedFunction) -> None:
        if self.use_cache:
            cache.put(key, format.encode(saved))

    def _has_plugin(self) -> bool:
        try:
            clients.client_for("cpu")
        except NotFound:
            return False
        return True

    def _generate(self, forced: bool) -> SavedFunction:
        """The function with a plan."""
        from cyxla.direct import choice  # imports the compilers, which a cache hit does not need

        saved, options = self.source, self.source.options
        generate = functools.partial(
            choice.generate,
            self.program,
            generator=options.generator,
            structural_zeros=options.structural_zeros,
        )
        generated = generate(target=options.target or None)
        if seen := inspection.CURRENT.get():
            seen.generated = generated
        if generated.lack:
            self._warn(generated.lack, "XLA's kernels", 'generator="kernels"')
        why = "it was asked for" if forced else "it can run every step"
        if options.target and not targets.runs_here(options.target):
            why += f"; this CPU cannot run {options.target} code, so it runs a second plan"
            saved, generated = with_plan(saved, generated.plan), generate(target=None)
        reason = f"{why}\ngenerator: {generated.generator}; {generated.explanation}"
        return with_plan(saved, generated.plan).noted(
            reason=reason, brief=generated.brief, threaded=generated.gains_from_threads
        )

    def _warn(self, lack: str, fallback: str, option: str) -> None:
        warn(
            f"{self.program.name} runs on {fallback}, which can be many times slower than cyxla's "
            f"own code, because {lack}{first_use(lack, self.program.places)}. Write that part in "
            f"another way, or pass {option} to accept this without a warning.",
            PerformanceWarning,
        )

    def run(self, engine: str) -> Executable:
        """The executable, on the engine that was asked for; by default, direct if it can."""
        program = self.program
        forced = engine == "direct" or self.source.options.generator != "auto"
        if engine == "pjrt":
            return self.pjrt("the pjrt engine was asked for")
        if program.platform == "cpu":
            return self.direct(forced=forced)
        if forced:
            raise Unsupported(
                f"The direct engine runs only on the CPU, and {program.name} was lowered for "
                f'{program.platform}. Lower it with platform="cpu", or use engine="pjrt".'
            )
        return self.pjrt(f"only a plugin reaches {program.platform}")

    def direct(self, *, forced: bool) -> Executable:
        """The direct engine; or, unless it is forced, pjrt where that is the only way."""
        key = self._key("direct", forced)
        found = self._cached(key)
        if isinstance(found, Executable):
            return found
        if found is not None and self._has_plugin():
            return self.pjrt(found.notes.reason)
        self.compiled = True
        try:
            saved = self._generate(forced)
            executable = instantiate(saved, callbacks=self.program.callbacks, threads=self.threads)
        except Unsupported as error:
            if forced:
                generator = self.source.options.generator
                advice = f'Leave generator="{generator}" out, so that another may compile it.'
                if generator == "auto":
                    advice = 'Use engine="auto" or "pjrt".'
                raise Unsupported(
                    f"The direct engine cannot run {self.program.name}: {error}. "
                    f"{self._missing_handlers()}{advice}"
                ) from error
            saved = self.source.noted(reason=f"the direct engine cannot run it: {error}")
            executable = self.pjrt(saved.notes.reason)
            self._warn(str(error), "the CPU plugin", 'engine="pjrt"')
        self._keep(key, saved)
        return executable

    def _missing_handlers(self) -> str:
        missing = [target for target in self.program.targets if target not in self.source.targets]
        if not missing:
            return ""
        return (
            f"No handler is registered for {', '.join(map(repr, missing))} on "
            f"{self.program.platform}: import its library, or call cx.register_ffi_target. An "
            "untyped handler (api_version 0) does not count on the CPU. "
        )

    def pjrt(self, reason: str) -> Executable:
        """The pjrt engine."""
        try:
            client = self.client or clients.client_for(self.program.platform)
        except NotFound as error:
            raise NotFound(
                f"{self._missing_handlers()}{error} {self.program.name} needs a plugin, since "
                f"{reason}."
            ) from None
        key = self._key("pjrt", client.identity(), self.device, reason)
        if isinstance(found := self._cached(key, client), Executable):
            return found
        self.compiled = True
        saved = self.source.noted(reason=reason)
        if saved.platform == "cpu" and _may_fold(self.program):
            saved = dataclasses.replace(saved, xla_options=format.OPTIONS_WITH_FOLDING)
        try:
            with progress.stage("the plugin"):
                executable = instantiate(saved, client, self.device, self.program.callbacks)
        except PluginError as error:
            raise PluginError(
                f"{self._missing_handlers()}{client.path} cannot compile "
                f"{self.program.name}. {error}"
            ) from None
        if self.use_cache:
            with contextlib.suppress(CyxlaError):  # not every plugin can serialize
                serialized = executable._native.serialize()
                self._keep(key, dataclasses.replace(saved, plugin_executable=serialized))
        return executable


def _may_fold(program: LoweredProgram) -> bool:
    """An old plugin folds only matrices wrongly, and without folding long code compiles slowly."""
    from cyxla.program.module import has_matrices  # imports JAX, which a cache hit does not need

    try:
        return not has_matrices(program)
    except Unsupported:  # a forked child cannot look
        return False
