"""The command line. Imports that take time are inside the commands, to keep `--help` quick."""

import functools
import os
import signal
import sys
import warnings

import typer

import spotrl
from spotrl.cli import judging, serving, specs, stacks, steering, viewing
from spotrl.cli.output import say

app = typer.Typer(
    help="Reinforcement learning on spot machines. Runs locally unless --stack is given.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    specs.init, specs.validate, specs.schema, specs.check,
    steering.submit, steering.run, steering.stop, steering.resume, steering.export,
    steering.delete, steering.restore, viewing.audit,
    viewing.list_runs, viewing.status, viewing.watch, viewing.logs,
    viewing.fetch, viewing.report, judging.compare, judging.evaluate, viewing.sync,
    serving.publish, serving.serve, stacks.doctor,
):  # fmt: skip
    app.command(command.__name__.removesuffix("_runs"))(command)
local = typer.Typer(help="The local cloud.", no_args_is_help=True)
image = typer.Typer(help="The trainer's image.", no_args_is_help=True)
app.add_typer(local, name="local")
app.add_typer(image, name="image")
local.command()(stacks.up)
image.command()(stacks.push)


@functools.cache  # A command may check its spec more than once.
def _say_once(text: str) -> None:
    say(f"warning: {text}", error=True)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say_once(str(message))


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = _show_warning
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app()
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        say(f"error: {error}", error=True)
        sys.exit(1)
    except Exception as error:
        if not isinstance(error, spotrl.SpotrlError):
            raise
        for problem in getattr(error, "problems", [error]):
            say(f"error: {problem}", error=True)
        sys.exit(2 if isinstance(error, spotrl.RefusedError) else 1)
