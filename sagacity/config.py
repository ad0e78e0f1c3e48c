"""Settings of a runtime, from a typed object or a YAML file. Times are in seconds."""

import os
import re
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct, field

from sagacity.errors import SagacityError

# The upper bounds keep every value within what a timer and a database's integer can hold.
Count = Annotated[int, Meta(ge=1, le=10**12)]
if TYPE_CHECKING:
    Seconds = float | Any  # Users may pass a `timedelta`; `load_config` makes it a float.
else:
    Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Text = Annotated[str, Meta(pattern=r"\S")]
Name = Annotated[str, Meta(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*\Z")]

_DURATION = r"^(?=.)(\d+y)?(\d+w)?(\d+d)?(\d+h)?(\d+m)?(\d+s)?(\d+ms)?\Z"
"""The pattern of a duration in Prometheus's syntax, such as `90s` or `1h30m`."""
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d{1,2})?\Z")


class ConfigError(SagacityError, ValueError):
    """A setting that is unknown, has a wrong value, or cannot be acted on."""


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every group of settings: it is immutable, and refuses unknown keys."""


class LoggingConfig(_Section, frozen=True, kw_only=True):
    """Where logs go, and how much they say."""

    format: Literal["host", "json"] = "host"
    level: Literal["debug", "info", "warn", "error"] | None = None
    error_text: bool = False


class MetricsConfig(_Section, frozen=True, kw_only=True):
    """Whether metrics are kept, and where they are served."""

    enabled: bool = True
    namespace: Name = "sagacity"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    host: Text = "127.0.0.1"
    path: Annotated[str, Meta(pattern=r"^/[A-Za-z0-9_./~-]*\Z")] = "/metrics"
    refresh_interval: Seconds = 5.0


class TracingConfig(_Section, frozen=True, kw_only=True):
    """Whether spans are exported, and to which collector."""

    enabled: bool = False
    exporter: Literal["otlp"] = "otlp"
    endpoint: Annotated[str, Meta(pattern=r"^https?://\S+\Z")] | None = None
    service_name: Text | None = None


class ObservabilityConfig(_Section, frozen=True, kw_only=True):
    """Logs, metrics and traces."""

    logging: LoggingConfig = LoggingConfig()
    metrics: MetricsConfig = MetricsConfig()
    tracing: TracingConfig = TracingConfig()


class Alert(_Section, frozen=True, kw_only=True):
    """A Prometheus alerting rule, for `sagacity alerts` to write."""

    name: Name
    condition: Text
    severity: Text = "warning"
    for_: Annotated[str, Meta(pattern=_DURATION)] | None = field(default=None, name="for")
    summary: Text | None = None


class Config(_Section, frozen=True, kw_only=True):
    """A runtime's settings. docs/configuration.md explains each."""

    max_actors: Count = 100_000
    max_actor_bytes: Count = 128 * 1024 * 1024
    idle_timeout: Seconds = 600.0
    snapshot_every: Count = 100
    mailbox_size: Count = 10_000
    max_pending: Count = 100_000
    overload_wait: Seconds = 5.0
    batch_size: Count = 2_000
    batch_time: Seconds = 0.1
    poll_interval: Seconds = 0.05
    outage_wait: Seconds = 10.0
    slow_handler: Seconds = 1.0
    handler_timeout: Seconds = 60.0
    max_crashes: Count = 3
    workers: Count = 64
    async_jobs: Count = 10_000
    claim_time: Seconds = 10.0
    late_result_wait: Seconds = 10.0
    close_timeout: Seconds = 10.0

    keep_commands: Seconds | None = None
    observability: ObservabilityConfig = ObservabilityConfig()
    alerts: tuple[Alert, ...] = ()


class _Loader(yaml.SafeLoader):
    """A YAML loader that merges a repeated section, and refuses any other repeated key.

    PyYAML's own loader would silently keep only the last value.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            _, first = seen.setdefault(str(key.value), (key, value))
            if first is value:
                continue
            if not (isinstance(first, yaml.MappingNode) and isinstance(value, yaml.MappingNode)):
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} sets {key.value!r} again")
            first.value += value.value
        node.value = list(seen.values())
        return super().construct_mapping(node, deep)


def _number(loader: _Loader, node: yaml.ScalarNode) -> object:
    """Read a number as plain decimal notation, and leave anything else as text.

    By the rules of YAML 1.1, `0100` would be 64, `1:30` would be 90, and `1e-2` would be text.
    """
    if not _NUMBER.match(node.value):
        return node.value
    number = Decimal(node.value.replace("_", ""))
    return int(number) if number == int(number) else float(number)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-+.0123456789"))
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number)


def load_config(config: Config | str | os.PathLike[str] | None) -> Config:
    """Return validated settings from a `Config`, the path of a YAML file, or None for defaults.

    A `Config` is validated too, because its constructor accepts any value.
    """
    if config is None:
        return Config()
    if isinstance(config, Config):
        return _checked(_plain(config), "Config")
    if not isinstance(config, str | os.PathLike):
        raise TypeError(
            f"config= takes a Config or the path of a YAML file, not {type(config).__name__}"
        )
    try:
        with open(config, "rb") as file:
            settings = yaml.load(file, _Loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"cannot read the settings in {os.fspath(config)}: {error}") from error
    return _checked(_as_meant(settings, Config), os.fspath(config))


def _as_meant(settings: Any, section: type[_Section]) -> Any:
    """Replace null sections with empty ones, so that they get their defaults.

    YAML reads a section as null when all of its keys are commented out.
    """
    if not isinstance(settings, dict):
        return {} if settings is None else settings
    for each in msgspec.structs.fields(section):
        if isinstance(each.default, _Section) and each.name in settings:
            settings[each.name] = _as_meant(settings[each.name], type(each.default))
        elif each.default == () and settings.get(each.name) is None:
            settings[each.name] = []
    return settings


def _plain(value: object) -> object:
    """Convert a `Config` to dicts and lists, so that `msgspec.convert` can validate it.

    Unlike `msgspec.to_builtins`, this passes a wrong value through, so that the error from
    `convert` can name the setting.
    """
    if isinstance(value, _Section):
        fields = msgspec.structs.fields(value)
        return {each.encode_name: _plain(getattr(value, each.name)) for each in fields}
    if isinstance(value, timedelta):
        return value.total_seconds()
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def _checked(settings: Any, source: str) -> Config:
    """Validate plain settings and build a `Config`. Error messages begin with `source`."""
    # Also accept the level names of Python's `logging`, such as "WARNING".
    with suppress(KeyError, TypeError, AttributeError):
        given = settings["observability"]["logging"]
        given["level"] = given["level"].lower().replace("warning", "warn")
    try:
        config = msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source}: {str(error).replace('`$.', '`')}") from None
    logging = config.observability.logging
    if logging.level and logging.format == "host":
        raise ConfigError(
            f"{source}: `observability.logging.level` needs `format: json`; "
            'otherwise set the level of the logger "sagacity" in your program'
        )
    return config
