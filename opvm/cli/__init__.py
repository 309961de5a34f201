"""The command line: a module a command, arguments in and text out.

A command imports what it needs when it runs, so that `opvm --help` answers at once.
"""

import sys
from importlib import import_module
from pkgutil import iter_modules

import click

from opvm.cli.output import fail
from opvm.errors import OpvmError


class _Commands(click.Group):
    """Each module of `opvm.cli.commands` has a `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = iter_modules(import_module("opvm.cli.commands").__path__)
        return sorted(module.name.rstrip("_").replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = import_module(f"opvm.cli.commands.{module}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="opvm")
def opvm() -> None:
    """Turn a drone's visible and thermal recordings into a paired detection dataset.

    Try `opvm demo`, then `opvm build CARD -o DATASET`.
    """


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    as_json = "--json" in words
    try:
        status = opvm.main(words, prog_name="opvm", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        fail(error.format_message(), error.exit_code, as_json=as_json, shown=True)
    except click.Abort:
        fail("Stopped.", 130, as_json=as_json)
    except OpvmError as error:
        fail(str(error), 1, as_json=as_json)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free space, then run the command again."
        fail(f"{place}{error.strerror or error}. {remedy}", 1, as_json=as_json)
    sys.exit(status if isinstance(status, int) else 0)
