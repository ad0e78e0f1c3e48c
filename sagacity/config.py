"""Settings of a runtime, from a typed object or a YAML file. Times are in seconds."""

import os
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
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
_SYNONYMS = {"warning": "warn"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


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


_SETTINGS = msgspec.inspect.type_info(Config)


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
    # Imported late, as most programs have no such file.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with open(config, "rb") as file:
            settings = YAML(typ="safe", pure=True).load(file)
    except (OSError, ValueError, YAMLError) as error:
        cause = str(error).partition("To suppress this check")[0].strip()
        raise ConfigError(f"cannot read the settings in {os.fspath(config)}: {cause}") from error
    return _checked(settings, os.fspath(config))


def _as_meant(value: Any, kind: msgspec.inspect.Type) -> Any:
    """Normalise a setting by its type. Leave a wrong value for `msgspec.convert` to refuse.

    Names, choices and booleans may have any letter case. A section whose keys are all commented
    out is null in YAML, and gets its defaults.
    """
    match kind, value:
        case msgspec.inspect.StructType(fields=fields), dict() | None:
            types = {each.encode_name: each.type for each in fields}
            section = {}
            for key, each in (value or {}).items():
                if (name := str(key).lower()) in section:
                    raise msgspec.ValidationError(f"`{name}` is set twice")
                if name not in types:
                    return {key: each}
                section[name] = _as_meant(each, types[name])
            return section
        case msgspec.inspect.VarTupleType(item_type=item), list() | None:
            return [_as_meant(each, item) for each in value or ()]
        case msgspec.inspect.UnionType(types=(first, _)), _:
            return _as_meant(value, first)
        case msgspec.inspect.LiteralType(), str():
            return _SYNONYMS.get(value.lower(), value.lower())
        case msgspec.inspect.BoolType(), str():
            return _BOOLEANS.get(value.lower(), value)
        case msgspec.inspect.IntType(), float() if value.is_integer():
            return int(value)
    return value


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
    try:
        config = msgspec.convert(_as_meant(settings, _SETTINGS), Config)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source}: {str(error).replace('`$.', '`')}") from None
    logging = config.observability.logging
    if logging.level and logging.format == "host":
        raise ConfigError(
            f"{source}: `observability.logging.level` needs `format: json`; "
            'otherwise set the level of the logger "sagacity" in your program'
        )
    return config
