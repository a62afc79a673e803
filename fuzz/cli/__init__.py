"""The command line: argument parsing, and nothing else."""

import sys
import time
import traceback
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer

from . import options as opt

_STARTED = time.monotonic()

app = typer.Typer(
    help="A numerical fuzzer for deep-learning kernels.",
    epilog="Exit status: 0 no findings, 1 findings, 2 bad usage or input, 3 incomplete.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _do(command: str, **arguments: Any) -> None:
    """Run a command's module, imported only now, and turn its errors into exit statuses."""
    from ulpfuzz.commands.settings import Settings
    from ulpfuzz.strategies.errors import UsageError
    from ulpfuzz.workers.runner import BackendMissing

    try:
        if "shared" in arguments:
            arguments["settings"] = Settings(**arguments.pop("shared"))
        status = getattr(import_module(f"ulpfuzz.commands.{command}"), command)(**arguments)
    except BrokenPipeError:
        raise
    except (UsageError, BackendMissing, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 3
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        status = 3
    except Exception:
        traceback.print_exc()
        print("error: ulpfuzz itself failed; this says nothing about any backend", file=sys.stderr)
        status = 3
    raise typer.Exit(status)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ulpfuzz {version('ulpfuzz')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


@app.command()
def run(
    time: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="How long, shrinking included: 90s, 5m, 1h30m. [default: 60s]"
        ),
    ] = None,
    cases: Annotated[
        int | None, typer.Option(min=1, help="How many cases; each runs on every backend.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: random]")] = None,
    ops: opt.Ops = None,
    dtypes: opt.Dtypes = None,
    backends: opt.Backends = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=1024, help="Cases in flight. [default: one per core, up to 8]"),
    ] = None,
    corpus: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Replay these cases first, and save new findings here."),
    ] = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
) -> None:
    """Draw cases, run them on every backend, and shrink what fails."""
    shared = opt.shared(backends, out, max_ulp, max_elements, timeout, max_memory, fail_on)
    seconds = opt.duration(time) if time is not None else None if cases else 60.0
    selection = {"ops": opt.names(ops, "--ops"), "dtypes": opt.names(dtypes, "--dtypes")}
    _do(
        "run",
        shared=shared,
        started=_STARTED,
        seconds=seconds,
        cases=cases,
        seed=seed,
        workers=workers,
        corpus=corpus,
        **selection,
    )


@app.command()
def replay(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CASE | FOLDER]...", help="[default: the shipped corpus]"),
    ] = None,
    backends: opt.Backends = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
) -> None:
    """Run saved cases again."""
    shared = opt.shared(backends, out, max_ulp, max_elements, timeout, max_memory, fail_on)
    _do("replay", shared=shared, paths=paths or [])


@app.command()
def shrink(
    case: Annotated[str, typer.Argument(metavar="CASE")],
    backends: opt.Backends = None,
    time: Annotated[
        str, typer.Option(metavar="TIME", help="How long to shrink each failure for.")
    ] = "60s",
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
) -> None:
    """Shrink a failing case to a minimal repro."""
    shared = opt.shared(backends, out, max_ulp, max_elements, timeout, max_memory, fail_on)
    _do("shrink", shared=shared, path=case, seconds=opt.duration(time))


@app.command()
def explain(
    case: Annotated[
        str,
        typer.Argument(metavar="FINDING | CASE", help="A case file, or a finding's folder or id."),
    ],
    backends: opt.Backends = None,
    numeric: Annotated[
        bool, typer.Option("--numeric", help="Add gradients by finite differences.")
    ] = False,
    step: Annotated[
        float | None, typer.Option(min=0, help="Their step. [default: the best for the dtype]")
    ] = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
) -> None:
    """Show a case's exact result, its budget, every backend's error, and the triggers."""
    shared = opt.shared(backends, None, max_ulp, max_elements, timeout, max_memory)
    _do("explain", shared=shared, name=case, numeric=numeric or step is not None, step=step)


@app.command()
def determinism(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CASE | FOLDER]...", help="[default: a large case of each op]"),
    ] = None,
    ops: opt.Ops = None,
    dtypes: Annotated[
        str | None, typer.Option(metavar="A,B", help="[default: float32, or those of the cases]")
    ] = None,
    backends: opt.Backends = None,
    threads: Annotated[
        str, typer.Option(metavar="N,N", help="The thread counts to try.")
    ] = "1,2,8",
    runs: Annotated[int, typer.Option(min=1, help="Runs in one process, for each cell.")] = 8,
    fresh: Annotated[int, typer.Option(min=0, help="Further runs, each in a new process.")] = 2,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
) -> None:
    """Print which outputs repeat bit for bit, by backend, mode and thread count."""
    if runs + fresh < 2:
        raise typer.BadParameter("comparing needs two runs or more", param_hint="--runs")
    shared = opt.shared(backends, out, None, max_elements, timeout, max_memory, fail_on)
    selection = {"ops": opt.names(ops, "--ops"), "dtypes": opt.names(dtypes, "--dtypes")}
    repeats = {"threads": opt.counts(threads, "--threads"), "runs": runs, "fresh": fresh}
    _do("determinism", shared=shared, paths=paths or [], **selection, **repeats)


@app.command()
def forms(
    paths: Annotated[list[str], typer.Argument(metavar="CASE | FOLDER ...")],
    backends: opt.Backends = None,
    fail_on: opt.FailOn = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
) -> None:
    """Run cases in their equivalent forms: split, flattened, sparse, dense, one by one."""
    shared = opt.shared(backends, None, max_ulp, max_elements, timeout, max_memory, fail_on)
    _do("forms", shared=shared, paths=paths)


@app.command("import")
def import_log(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A file, or - for standard input.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Where the case files go.")],
    max_elements: opt.MaxElements = None,
) -> None:
    """Turn MIOpenDriver lines, benchdnn lines and oneDNN verbose logs into cases."""
    _do("import_log", shared=opt.shared(None, out, None, max_elements, None, None), log=log)


@app.command()
def ops(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the ops, with their inputs, parameters and dtypes."""
    _do("ops", as_json=as_json)


@app.command()
def doctor() -> None:
    """Say which backends work here, and why the others do not."""
    _do("doctor")


def main() -> None:
    app(prog_name="ulpfuzz")
