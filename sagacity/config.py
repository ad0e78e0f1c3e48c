"""Settings of a runtime. Times are in seconds."""

import os
from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    max_actors: Count = 100_000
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
    max_crashes: Count = 3
    workers: Count = 64
    claim_time: Seconds = 10.0
    late_result_wait: Seconds = 10.0
    close_timeout: Seconds = 10.0


def load_config(config: Config | str | os.PathLike[str] | None) -> Config:
    if config is None:
        return Config()
    if isinstance(config, Config):
        return config
    raise TypeError("config= takes a Config")
