"""From parsed arguments to a command, and from its errors to an exit status."""

import signal
import sys
import traceback
from importlib import import_module
from typing import Any

import typer


def dispatch(command: str, given: dict[str, Any], **extra: Any) -> None:
    """Run a command's module, imported only now, and turn its errors into exit statuses."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from ulpfuzz.files.settings import SHARED, settings_for
    from ulpfuzz.strategies.errors import UsageError
    from ulpfuzz.workers.keeper import BackendMissing

    arguments = {name: value for name, value in given.items() if name not in SHARED} | extra
    try:
        if flags := {name: value for name, value in given.items() if name in SHARED}:
            arguments["settings"] = settings_for(command, flags, arguments.pop("config", None))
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
