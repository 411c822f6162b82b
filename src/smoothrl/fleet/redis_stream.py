"""The Redis stream that carries a run's episodes, where its config asks for one."""

from smoothrl.config.schema import FleetConfig
from smoothrl.transport.redis import RedisChannel


def open_stream(fleet: FleetConfig, run_id: str) -> RedisChannel:
    name = f"smoothrl:{run_id}"
    return RedisChannel(fleet.redis_url or "", name, name, fleet.redis_keep, fleet.ca_file)
