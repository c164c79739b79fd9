"""The file and flags that describe a job, for `job render` and `job apply`."""

import getpass
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from streams.settings import Settings
from streams.settings.section import parse_duration
from streams.timestamps import SECOND
from streams.training import KFSpec
from streams.training.manifests.generate import USER_ANNOTATION
from streams.training.manifests.jobfile import JobFile, read_job_file
from streams.training.manifests.rules import check_text, require
from streams.training.manifests.shorthand import expand


def _pairs(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str] | None:
    pairs = [each.partition("=") for each in given]
    if not all(key and equals for key, equals, _ in pairs):
        raise click.BadParameter("write KEY=VALUE")
    return {key: value for key, _, value in pairs} or None


def _seconds(_context: click.Context, _option: click.Parameter, given: str | None) -> int | None:
    return None if given is None else -(-parse_duration(given) // SECOND)


def _count(*names: str, help: str) -> Callable[..., Any]:
    return click.option(*names, type=click.IntRange(min=0), metavar="N", help=help)


_OPTIONS = (
    click.argument("name", required=False),
    click.option("-f", "--file", type=Path, metavar="SPEC", help="A short spec, or a Kubeflow manifest."),
    click.option("-n", "--namespace", metavar="NAME", help="By default the context's, else `default`."),
    click.option("--kind", metavar="pytorch|tensorflow|mpi", help="By default pytorch."),
    click.option("--image", help="Container image."),
    _count(
        "--workers",
        help="Replicas of the Worker role. PyTorch adds a master, MPI a launcher. By default one pod trains.",
    ),
    _count("--gpus", help="GPUs for each worker, master and chief."),
    click.option("--gpu-resource", metavar="NAME", help="By default nvidia.com/gpu."),
    click.option("--gpu-model", metavar="MODEL[,...]", help="Only such cards, as in H100 or A100,L40S."),
    click.option("--device-class", metavar="NAME", help="Claim the GPUs from this DRA DeviceClass."),
    click.option("--cpu", metavar="CORES", help="For each replica but a launcher."),
    click.option("--memory", metavar="SIZE", help="For each replica but a launcher, such as 64Gi."),
    click.option("--shared-memory", metavar="SIZE", help="Size of /dev/shm."),
    click.option(
        "-v", "--volume", "volumes", multiple=True, metavar="CLAIM:/PATH[:ro]", help="Mount a claim."
    ),
    click.option(
        "--secret",
        "secrets",
        multiple=True,
        metavar="SECRET",
        help="Its keys as variables; SECRET:/PATH for files; VARIABLE=SECRET:KEY for one key.",
    ),
    click.option("-e", "--env", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Set a variable."),
    click.option(
        "-l", "--label", "labels", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Label."
    ),
    _count("--min-workers", help="Elastic PyTorch: the fewest workers."),
    _count("--max-workers", help="Elastic PyTorch: the most workers."),
    _count("--ps", help="TensorFlow parameter servers."),
    _count("--evaluators", help="TensorFlow evaluators."),
    click.option("--chief/--no-chief", default=None, help="A TensorFlow chief."),
    click.option("--queue", metavar="NAME", help="Queue."),
    click.option("--priority", "priority_class", metavar="CLASS", help="PriorityClass."),
    click.option("--user", envvar="SLOTSTREAM_USER", help="Who pays; by default you."),
    click.option("--topology", metavar="LABEL[,...]", help="Keep the gang within one such domain."),
    click.option("--scheduler", "scheduler_name", metavar="NAME", help="By default slotstream."),
    _count("--backoff-limit", help="Retries before the job fails."),
    click.option(
        "--deadline", "active_deadline_seconds", callback=_seconds, metavar="TIME", help="Such as 8h."
    ),
    click.option(
        "--ttl", "ttl_seconds_after_finished", callback=_seconds, metavar="TIME", help="Delete once ended."
    ),
    click.option(
        "--clean-pod-policy",
        type=click.Choice(["Running", "All", "None"]),
        help="Pods to delete when the job ends; by default Running.",
    ),
)


class SpecCommand(click.Command):
    """A command that takes what follows `--` as the job's command, even when no name is given before it."""

    allow_extra_args = True  # `parse_args` refuses them itself, with a better message.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        if rest and not ctx.resilient_parsing:
            ctx.fail(f"unexpected argument {rest[0]!r}: put the job's command last, after `--`")
        ctx.params["command"] = tuple(args[end + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def spec_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True, slots=True)
class Request:
    name: str
    namespace: str
    """Empty if neither the file nor a flag gives one."""
    labels: dict[str, str]
    spec: KFSpec
    file: JobFile

    def for_user(self, settings: Settings, default_user: str = "") -> KFSpec:
        """The spec with its user filled in: the one it names, else `default_user`, else the login name."""
        keys = (USER_ANNOTATION, *settings.accounting.user_keys)
        metadata = [each.template.get("metadata", {}) for each in self.spec.replica_specs.values()]
        places = [
            self.labels,
            self.spec.annotations,
            *(each.get(part, {}) for each in metadata for part in ("labels", "annotations")),
        ]
        named = next((place[key] for place in places for key in keys if place.get(key)), "")
        user = self.spec.user or named or default_user or login_name()
        configured = dict.fromkeys(settings.accounting.user_keys[:1] if user else (), user)
        return replace(self.spec, user=user, annotations=self.spec.annotations | configured)


def read_request(settings: Settings, file: Path | None, **options: Any) -> Request:
    """Combine the job file and the flags. Flags override the file."""
    flags: dict[str, Any] = {
        field: list(value) if isinstance(value, tuple) else value
        for field, value in options.items()
        if value not in (None, ())
    }
    check_text(flags)
    written = read_job_file(file) if file else JobFile()
    name = flags.get("name", written.name)
    require(name, "give the job a name, as the first argument or as `name` in its file")
    require(
        file or not name.endswith((".yaml", ".yml", ".json")), f"to read the file {name}, put -f before it"
    )
    require(file or flags.get("image"), "give an --image, or a spec with -f")
    for field in flags.keys() & {"volumes", "secrets"}:
        flags[field] = getattr(written, field) + flags[field]
    spec = expand(written, flags, settings.training.scheduler_name)
    require(
        not flags.get("gpu_model", written.gpu_model)
        or spec.scheduler_name in (settings.training.scheduler_name, *settings.scheduling.scheduler_names),
        f"the scheduler {spec.scheduler_name} would ignore the GPU model: give the template a nodeSelector",
    )
    labels = written.labels | flags.get("labels", {})
    return Request(name, flags.get("namespace", written.namespace), labels, spec, written)


def login_name() -> str:
    # A container's user often has no name.
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""
