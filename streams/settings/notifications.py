"""The webhooks to which scheduling events are posted."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta

from streams.settings.section import Duration, DurationField, Section
from streams.timestamps import DAY, MINUTE

_Name = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9._-]{1,63}\Z", description="up to 63 letters, digits, '.', '_' or '-'")
]
_Variable = Annotated[
    str, Meta(pattern=r"^[A-Za-z_]\w*\Z", description="the name of an environment variable")
]
_Path = Annotated[str, Meta(pattern=r"^(?!.*://).", description="the path of a file that holds the secret")]


class WebhookSettings(Section, frozen=True):
    name: _Name
    """What has been delivered is remembered under it."""
    url_file: _Path | None = None
    url_variable: _Variable | None = None
    """A webhook's URL is its password, so it is never in the configuration itself."""
    token_file: _Path | None = None
    """Holds a bearer token."""
    format: Literal["cloudevents", "slack"] = "cloudevents"
    types: Annotated[tuple[str, ...], Meta(min_length=1)] = (
        "started",
        "finished",
        "preempted",
        "eviction-warning",
        "budget-warning",
    )
    clusters: tuple[str, ...] | None = None
    namespaces: tuple[str, ...] | None = None
    queues: tuple[str, ...] | None = None
    users: tuple[str, ...] | None = None
    """An event must match each of these four that is given."""
    shadow: bool = False
    """Also post what shadow mode would have done."""
    give_up_after: DurationField = Duration("1h")
    """An event that is older than this is no longer posted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.url_file is None) == (self.url_variable is None):
            raise ValueError(
                "a webhook needs either `urlFile` or `urlVariable`, to say where its URL is kept"
            )
        if not MINUTE <= self.give_up_after.ms <= 7 * DAY:
            raise ValueError("`giveUpAfter` must be from 1m to 7d")


class NotificationSettings(Section, frozen=True):
    webhooks: Annotated[tuple[WebhookSettings, ...], Meta(max_length=100)] = ()

    def __post_init__(self) -> None:
        for name, count in Counter(each.name for each in self.webhooks).items():
            if count > 1:
                raise ValueError(f"`webhooks` defines {name!r} twice")
