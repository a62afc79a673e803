"""The command line: argument parsing, and nothing else."""

import sys
import time
from importlib.metadata import version
from typing import Annotated, Any

import typer

from . import model
from . import options as opt
from .dispatch import dispatch

_STARTED = time.monotonic()

app = typer.Typer(
    help="A numerical fuzzer for deep-learning kernels.",
    epilog="Exit status: 0 nothing new, 1 new findings, 2 bad usage or input, 3 incomplete.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


app.add_typer(model.app, name="model")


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


def _paths(default: str) -> Any:
    return typer.Argument(metavar="[CASE | FOLDER]...", help=f"[default: {default}]")


@app.command()
def run(
    time: Annotated[
        str | None, opt.time("How long, shrinking included: 90s, 5m, 1h30m. [default: 60s]")
    ] = None,
    cases: opt.Cases = None,
    seed: opt.Seed = None,
    ops: opt.Ops = None,
    dtypes: opt.Dtypes = None,
    largest: Annotated[
        int | None,
        typer.Option(metavar="N", help="Draw no case of more than N input elements."),
    ] = None,
    backends: opt.Backends = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Cases in flight. [default: one per core]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only part I of N, counted from 1.")
    ] = None,
    known: opt.Known = None,
    corpus: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Replay these cases first, and save new findings here."),
    ] = None,
    history: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Remember faults and progress here, from run to run. [default: in --corpus]",
        ),
    ] = None,
    around: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIR",
            help="Like --corpus, but only read; 'networks' is the shipped set of real configs.",
        ),
    ] = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Draw cases, run them on every backend, and shrink what fails."""
    dispatch("run", locals(), started=_STARTED)


@app.command()
def replay(
    paths: Annotated[list[str] | None, _paths("the shipped corpus")] = None,
    backends: opt.Backends = None,
    known: opt.Known = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Run saved cases again."""
    dispatch("replay", locals())


@app.command()
def shrink(
    case_file: Annotated[str, typer.Argument(metavar="CASE")],
    backends: opt.Backends = None,
    time: Annotated[
        str | None, opt.time("How long to shrink each failure for. [default: 60s]")
    ] = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Shrink a failing case to a minimal repro."""
    dispatch("shrink", locals())


@app.command()
def explain(
    name: Annotated[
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
    config: opt.Config = None,
) -> None:
    """Show a case's exact result, its budget, every backend's error, and the triggers."""
    dispatch("explain", locals())


@app.command()
def accept(
    run: Annotated[str, typer.Argument(metavar="RUN_DIR")],
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="[default: all that are new, worse or fixed]"),
    ] = None,
    known: Annotated[str | None, typer.Option(metavar="FILE", help="The list to add to.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why they may stand.")] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="The report upstream.")
    ] = None,
    max_elements: opt.MaxElements = None,
    config: opt.Config = None,
) -> None:
    """Add a run's findings to a known list, so that they no longer fail a run."""
    dispatch("accept", locals())


@app.command()
def history(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A history, or a corpus with one.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List each fault with when it was first and last seen, and each run with its counts."""
    dispatch("history", locals())


@app.command()
def merge(
    runs: Annotated[list[str], typer.Argument(metavar="RUN_DIR ...")],
    out: opt.Out = None,
    fail_on: opt.FailOn = None,
    max_elements: opt.MaxElements = None,
) -> None:
    """Join the output folders of shards, or of any runs, into one report without duplicates."""
    dispatch("merge", locals(), kinds_given=bool(fail_on))


@app.command()
def compare(
    old: Annotated[str, typer.Option(metavar="PYTHON", help="One environment's interpreter.")],
    new: Annotated[str, typer.Option(metavar="PYTHON", help="The other's. Neither needs ulpfuzz.")],
    paths: Annotated[list[str] | None, _paths("the shipped corpus, and 1,000 drawn cases")] = None,
    cases: opt.Cases = None,
    seed: opt.Seed = None,
    ops: opt.Ops = None,
    dtypes: opt.Dtypes = None,
    backends: opt.Backends = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Run the same bytes in two environments, and list what changed."""
    dispatch("compare", locals())


@app.command()
def determinism(
    paths: Annotated[list[str] | None, _paths("a large case of each op")] = None,
    ops: opt.Ops = None,
    dtypes: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="[default: float32, or those of the cases]"),
    ] = None,
    backends: opt.Backends = None,
    threads: Annotated[
        list[str] | None,
        typer.Option(metavar="N,N", help="Thread counts. [default: 1,2,8]"),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Runs in one process, for each cell.")] = 8,
    fresh: Annotated[int, typer.Option(min=0, help="Further runs, each in another process.")] = 2,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Print which outputs repeat bit for bit, by backend, mode and thread count."""
    dispatch("determinism", locals())


@app.command()
def forms(
    paths: Annotated[list[str], typer.Argument(metavar="CASE | FOLDER ...")],
    backends: opt.Backends = None,
    fail_on: opt.FailOn = None,
    max_ulp: opt.MaxUlp = None,
    max_elements: opt.MaxElements = None,
    timeout: opt.Timeout = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Run cases in their equivalent forms: split, flattened, sparse, dense, one by one."""
    dispatch("forms", locals())


@app.command()
def sweep(
    ops: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="[default: all unary ops]")
    ] = None,
    dtypes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="[default: bfloat16,float16]")
    ] = None,
    backends: opt.Backends = None,
    gradients: Annotated[
        bool, typer.Option("--gradients", help="Check their gradients too.")
    ] = False,
    known: opt.Known = None,
    fail_on: opt.FailOn = None,
    out: opt.Out = None,
    max_ulp: opt.MaxUlp = None,
    timeout: opt.Timeout = None,
    config: opt.Config = None,
) -> None:
    """Run unary ops on every 16-bit value."""
    dispatch("sweep", locals())


@app.command("import")
def import_log(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A file, or - for standard input.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Where the case files go.")],
    max_elements: opt.MaxElements = None,
    config: opt.Config = None,
) -> None:
    """Turn pasted commands and logs of MIOpen, oneDNN and cuDNN into cases."""
    dispatch("import_log", locals())


@app.command()
def ops(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    measure: Annotated[
        bool,
        typer.Option(
            "--measure", help="Try them here, which takes minutes. --backends implies it."
        ),
    ] = False,
    ops: opt.Ops = None,
    backends: opt.Backends = None,
) -> None:
    """List the ops, with the dtypes and storages in which each backend runs them."""
    dispatch("ops", locals())


@app.command()
def doctor(
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Also test each, in under 8 minutes, and write an archive to send."
        ),
    ] = False,
    out: opt.Out = None,
    backends: opt.Backends = None,
    time: Annotated[str | None, opt.time("The most that --check takes. [default: 7m]")] = None,
    config: opt.Config = None,
) -> None:
    """Say which backends work here, and why the others do not."""
    flags = {"out": out, "backends": backends, "time": time}
    if check:
        dispatch("doctor_check", flags | {"config": config}, started=_STARTED)
    elif config or any(flags.values()):
        raise typer.BadParameter("--out, --backends, --time and --config need --check")
    else:
        dispatch("doctor", {})


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="ulpfuzz")
