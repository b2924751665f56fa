"""The ``scalegk`` command, and the exit status of each kind of failure."""

import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from scalegk.cli.terminal import printable
from scalegk.errors import InputError, ResourceError, ScalegkError
from scalegk.version import VERSION

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

_MODULE_OF_COMMAND = {
    "fit": "fit",
    "fit-markers": "fit",
    "predict": "predict",
    "export": "export",
    "cv": "cv",
    "compare": "compare",
    "set-test": "sets",
    "qc": "qc",
    "kernel": "data",
    "accuracy": "accuracy",
    "convert": "data",
    "merge": "merge",
    "simulate": "data",
    "demo": "demo",
}


class _ImportedOnUse(UserDict[str, Any]):
    """The commands by name, made from the names of their modules. A run imports only the module of its own."""

    def __getitem__(self, name: str) -> click.Command:
        module = import_module(f"scalegk.cli.{self.data[name]}")
        return getattr(module, name.replace("-", "_"))


class _Commands(click.Group):
    """The commands, listed in the order given, with each foreseen failure turned into one line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, ResourceError) as error:
            message = f"Error: {error}"
            status = BAD_INPUT
        except BrokenPipeError:
            raise
        except (ScalegkError, OSError) as error:
            message = f"Error: {error}"
            status = FAILED
        except MemoryError:
            message = "Error: out of memory. Give a smaller --memory, so that the plan allows for it."
            status = FAILED
        except KeyboardInterrupt:
            message = "Interrupted. No result was written."
            status = INTERRUPTED
        click.echo(printable(message), err=True)
        sys.exit(status)


@click.group(
    cls=_Commands,
    commands=_ImportedOnUse(_MODULE_OF_COMMAND),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, prog_name="scalegk")
def commands() -> None:
    """Kernel-based whole-genome prediction. Start with: scalegk demo"""
