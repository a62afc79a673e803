"""Starting the runners for some backends, and refusing those that cannot work."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from ulpfuzz.backends import DEFAULT, guard, resolve
from ulpfuzz.backends.base import Backend
from ulpfuzz.backends.definition import Choice

from .keeper import BackendMissing, Limits
from .process import ForkServer, InternalError
from .pytorch import PyTorchWorkers
from .runner import Runner


@contextmanager
def started(
    backends: Sequence[Backend], limits: Limits, python: str | None = None
) -> Iterator[list[Runner]]:
    """A runner for each backend, present or not. Backends of one framework share its import."""
    servers: dict[object, ForkServer] = {}
    runners: list[Runner] = []

    def server_for(backend: Backend, interpreter: str = sys.executable) -> ForkServer:
        variables = backend.import_environment
        if (key := (interpreter, backend.modules, *variables.items())) not in servers:
            loaded = *backend.modules, str(backend.probe), guard.__file__
            servers[key] = ForkServer(loaded, interpreter, **variables)
        return servers[key]

    def runner_for(interpreter: str, backend: Backend) -> Runner:
        related = partial(runner_for, interpreter)
        runners.append(Runner(backend, server_for(backend, interpreter), limits, pytorch, related))
        return runners[-1]

    pytorch = PyTorchWorkers(server_for, int(limits.memory_gib * 2**30))
    try:
        yield [runner_for(python or own.python() or sys.executable, own) for own in backends]
    finally:
        for end in (*(runner.refresh for runner in runners), pytorch.refresh):
            with suppress(InternalError):
                end()
        for server in servers.values():
            server.close()


@contextmanager
def available(
    names: Sequence[Choice] | None, limits: Limits, python: str | None = None
) -> Iterator[list[Runner]]:
    """Runners for the named backends, which must all work; by default, for those that do."""
    with started(resolve(names) if names else DEFAULT, limits, python) as runners:
        for runner in runners if names else ():
            runner.backend.validate(runner.description)
            if missing := runner.description.missing:
                raise BackendMissing(f"{runner.backend.name} is missing: {missing}")
        yield [runner for runner in runners if not runner.description.missing]
