"""A model's layers, for a person."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ulpfuzz.oracle.verdict import Verdict

from . import terminal, words
from .summary import Record


def _cell(result: Record) -> Text:
    verdict = Verdict(result["verdict"])
    if verdict == Verdict.UNSUPPORTED:
        return Text("-", "dim")
    error = Text(f"{float(result['budgets']):.2g}" if "budgets" in result else "")
    return error if verdict == Verdict.PASS else terminal.verdict_text(verdict) + " " + error


def show_unjudged(console: Console, unjudged: Sequence[Record]) -> None:
    for own in unjudged:
        share = f"{words.count(own['calls'], 'call')}, {own['share']:.1%}"
        terminal.say(console, words.printable(f"  {own['op']}: {share}: {own['reason']}"))


def _show_verdict(console: Console, model: Record) -> None:
    for own in model["first_failures"]:
        finding = f" [{own['finding']}]" if own.get("finding") else ""
        line = f"The first layer beyond budget on {own['backend']} is {own['layer']}"
        line += f" ({own['op']}): {own['verdict']}{finding}"
        terminal.say(console, Text(words.printable(line, 500), "bold"))
    if model["first_failures"]:
        return
    if not model["judged"]:
        terminal.say(console, "No layer was judged.")
    elif model["unjudged"]:
        terminal.say(console, "No layer that was judged is beyond its budget.")
    else:
        terminal.say(console, "No layer is beyond its budget.")


def show_layers(console: Console, model: Record, backends: Sequence[str]) -> None:
    """The verdict and what it leaves out come first, since a real model has hundreds of rows."""
    _show_verdict(console, model)
    percent = 100 * model["judged"] // max(model["calls"], 1)  # 999 of 1,000 must not read 100%.
    judged = f"Judged {model['judged']} of {model['calls']} arithmetic calls ({percent}%)."
    terminal.say(console, judged + " Not judged:" * bool(model["unjudged"]))
    show_unjudged(console, model["unjudged"])
    if not model["layers"]:
        return
    table = terminal.table("layer", "op", *map(words.printable, backends))
    for row in model["layers"]:
        table.add_row(
            words.printable(row["layer"]),
            row["op"],
            *(_cell(row["results"][name]) for name in backends),
        )
    terminal.say(console, "\nThe largest error of each layer, in budgets. Above 1, it fails.\n")
    console.print(table)
