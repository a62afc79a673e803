"""The `model` commands."""

from typing import Annotated

import typer

from . import options as opt
from .dispatch import dispatch

app = typer.Typer(help="Check whole models.", no_args_is_help=True, rich_markup_mode=None)

Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="file.py:callable or module:callable, which returns a torch module; or an .onnx file.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="SHAPE",
        help="Such as 2x3x224x224, 1x16:int64 or ids=1x16:int64:30522. May be repeated.",
    ),
]
Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="What findings call the network.")
]
Unjudged = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A call that may go unjudged, as it is listed; * matches anything. May be repeated.",
    ),
]
Snapshot = Annotated[str, typer.Option(metavar="FILE")]


@app.command()
def check(
    model: Model,
    inputs: Inputs = None,
    name: Name = None,
    allow_unjudged: Unjudged = None,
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
    """Judge each op on its real activations, and name the first layer beyond budget."""
    dispatch("model_check", locals())


@app.command()
def harvest(
    model: Model,
    out: Annotated[str, typer.Option(metavar="DIR", help="Where the case files go.")],
    inputs: Inputs = None,
    name: Name = None,
    max_elements: opt.MaxElements = None,
    max_memory: opt.MaxMemory = None,
    config: opt.Config = None,
) -> None:
    """Save the model's distinct op configs as cases, for `run` to fuzz around."""
    dispatch("model_harvest", locals())


@app.command()
def record(
    model: Model, snapshot: Snapshot, inputs: Inputs = None, max_memory: opt.MaxMemory = None
) -> None:
    """Save what the model computes on generated weights and inputs."""
    dispatch("model_record", locals())


@app.command()
def verify(model: Model, snapshot: Snapshot, max_memory: opt.MaxMemory = None) -> None:
    """Exit 1, naming the first layer that moved, unless the model is as recorded."""
    dispatch("model_verify", locals())
