"""The `slotstream` command. A command's module is imported only when it runs."""

import atexit
import gc
import os
import sys
from importlib import import_module

import click

from streams.errors import SlotstreamError
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.terminal import printable

_ALIASES = {"res": "resources"}


class LazyGroup(click.Group):
    """A command group that imports a command only when it runs.

    `modules` maps each name to the module that holds its `command`, and to its line in `--help`.
    """

    def __init__(self, name: str, summary: str, modules: dict[str, tuple[str, str]]) -> None:
        super().__init__(name, help=summary, context_settings={"help_option_names": ["-h", "--help"]})
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entry = self._modules.get(_ALIASES.get(cmd_name, cmd_name))
        return import_module(f"streams.cli.commands.{entry[0]}").command if entry else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._modules.items()])


slotstream = click.version_option(package_name="slotstream")(
    LazyGroup(
        "slotstream",
        "GPU scheduling and accounting for Kubernetes, from one event stream.",
        {
            "demo": ("demo", "Run a generated week through the engine and show the reports."),
            "run": ("run", "Watch a cluster: account, and schedule if asked to."),
            "record": ("record", "Save a cluster's pruned events to a file."),
            "replay": ("replay", "Send recorded events through the pipeline."),
            "usage": ("usage", "Show GPU-hours and what they cost."),
            "waste": ("waste", "Show why GPU-hours were wasted, and what would win them back."),
            "shadow": ("shadow", "Show what shadow mode would have done differently."),
            "billing": ("billing", "Store prices and teams, and list their versions."),
            "invoice": ("invoice", "Close months, show their invoices, and give credits."),
            "resources": ("resources", "Export allocations in Determined's formats."),
            "sql": ("sql", "Query the history."),
            "cluster": ("cluster", "List, rename or delete the stored clusters."),
            "token": ("token", "Create, list or revoke access tokens."),
            "backup": ("backup", "Save the history to a file."),
            "restore": ("restore", "Add a backup to the history."),
            "top": ("top", "Show nodes, jobs or queues."),
            "me": ("me", "Show your jobs, your spending and what is left."),
            "explain": ("explain", "Say why a job waits."),
            "events": ("events", "Show scheduling events."),
            "job": ("job", "Submit and follow Kubeflow training jobs; hold or bump any job."),
            "node": ("node", "Plan the maintenance of nodes."),
            "simulate": ("simulate", "Compare policies or fleets on a workload."),
            "config": ("config", "Show or change the settings of a running process."),
            "doctor": ("doctor", "Check connections, permissions and versions."),
        },
    )
)


def main() -> None:
    """Run a command. A mistake ends in one line on standard error, never a traceback."""
    # Our arrays are small, and OpenBLAS's threads would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    relax_garbage_collection()
    # Python would otherwise scan every object once more, only to free it before the process ends.
    atexit.register(gc.freeze)
    try:
        sys.exit(slotstream.main(prog_name="slotstream", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        remedy = f" (see `{error.ctx.command_path} --help`)" if error.ctx else ""
        _fail(error.format_message() + remedy, error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has gone, as after `| head`; keep Python from flushing into the pipe at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SlotstreamError, OSError) as error:
        _fail(str(error), 1)


def _fail(message: str, code: int) -> None:
    click.echo(f"slotstream: {printable(' '.join(message.split()))}", err=True)
    sys.exit(code)
