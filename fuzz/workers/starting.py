"""Starting the runners for some backends, and refusing those that cannot work."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ulpfuzz.backends import DEFAULT, resolve
from ulpfuzz.backends.base import Backend

from .graphs import GraphSampler
from .process import ForkServer, InternalError
from .runner import BackendMissing, Limits, Runner


@contextmanager
def started(
    backends: Sequence[Backend], limits: Limits, python: str | None = None
) -> Iterator[list[Runner]]:
    """A runner for each backend, present or not. Backends of one framework share its import."""
    servers: dict[tuple[str, ...], ForkServer] = {}
    runners = []

    def server_for(backend: Backend, interpreter: str = sys.executable) -> ForkServer:
        if (key := (interpreter, *backend.modules)) not in servers:
            servers[key] = ForkServer(backend.modules, interpreter, **backend.import_environment)
        return servers[key]

    graphs = GraphSampler(server_for, int(limits.memory_gib * 2**30))
    try:
        for backend in backends:
            server = server_for(backend, python or backend.python() or sys.executable)
            runners.append(Runner(backend, server, limits, graphs))
        yield runners
    finally:
        for end in (*(runner.refresh for runner in runners), graphs.refresh):
            with suppress(InternalError):
                end()
        for server in servers.values():
            server.close()


@contextmanager
def available(
    names: Sequence[str] | None, limits: Limits, python: str | None = None
) -> Iterator[list[Runner]]:
    """Runners for the named backends, which must all work; by default, for those that do."""
    with started(resolve(names) if names else DEFAULT, limits, python) as runners:
        for runner in runners if names else ():
            runner.backend.validate(runner.description)
            if missing := runner.description.missing:
                raise BackendMissing(f"{runner.backend.name} is missing: {missing}")
        yield [runner for runner in runners if not runner.description.missing]
