"""Joining a DDS domain as ROS 2's variables say, and noticing when its sockets overflow."""

import contextlib
import functools
import os
import time
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from cyclonedds import core, domain

from smoothrl.core.errors import InputError

_LAST_DOMAIN_ID = 232  # any higher has ports beyond 65,535
_BUFFER_BYTES = 2**25  # a picture comes in one burst, and Cyclone's 1 MiB holds only one of VGA
_WATCH_SEC = 0.25  # in which a camera sends several pictures
_WATCHES = 4  # in a row with losses, so that one busy moment does not count
_UDP_SOCKETS = Path("/proc/net/udp")
_INODE_COLUMN = 9  # of that table, whose last column counts the drops


def stated_id() -> int:
    stated = os.environ.get("ROS_DOMAIN_ID") or "0"
    if not stated.isdecimal() or int(stated) > _LAST_DOMAIN_ID:
        raise InputError(f"ROS_DOMAIN_ID must be a number from 0 to 232, not '{stated}'")
    return int(stated)


@functools.cache
def join(domain_id: int) -> Any:
    """The domain lasts for the process, with a participant that hears of what leaves the graph."""
    buffer = f'<Internal><SocketReceiveBufferSize max="{_BUFFER_BYTES}B"/></Internal>'
    own = f"<CycloneDDS><Domain>{_discovery_settings()}{buffer}</Domain></CycloneDDS>"
    try:
        joined = domain.Domain(domain_id, f"{own},{os.environ.get('CYCLONEDDS_URI', '')}")
    except core.DDSException:
        raise InputError(
            f"Cyclone DDS cannot join ROS_DOMAIN_ID {domain_id}, for the reason that it has "
            "printed; check CYCLONEDDS_URI"
        ) from None
    return joined, domain.DomainParticipant(domain_id)


def overflow() -> str | None:
    """Says so if Linux keeps dropping what reaches this process. It watches for up to a second."""
    for _ in range(_WATCHES):
        before = _dropped_datagrams()
        time.sleep(_WATCH_SEC)
        if _dropped_datagrams() <= before:
            return None
    return (
        "best-effort pictures are being lost, since they overflow this machine's socket buffer; "
        f"run 'sudo sysctl -w net.core.rmem_max={_BUFFER_BYTES}', or use the camera's compressed "
        "topic, or have it publish reliably"
    )


def _dropped_datagrams() -> int:
    if not _UDP_SOCKETS.exists():
        return 0
    own = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # it has been closed meanwhile
            own.add(os.readlink(descriptor))
    rows = [line.split() for line in _UDP_SOCKETS.read_text().splitlines()[1:]]
    return sum(int(row[-1]) for row in rows if f"socket:[{row[_INODE_COLUMN]}]" in own)


def _discovery_settings() -> str:
    """Cyclone's XML, so that discovery reaches as far as ROS 2's variables say."""
    reach = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1" or reach in ("LOCALHOST", "OFF")
    addresses = [peer for peer in os.environ.get("ROS_STATIC_PEERS", "").split(";") if peer]
    general = ""
    if is_local and addresses:
        general = "<AllowMulticast>false</AllowMulticast>"
    elif is_local:
        # Where lo has multicast, Humble's nodes take random ports, and only multicast finds them.
        general = (
            '<Interfaces><NetworkInterface address="127.0.0.1" multicast="true"/></Interfaces>'
            "<AllowMulticast>spdp</AllowMulticast>"
        )
    if is_local:
        addresses.insert(0, "127.0.0.1")
    peers = "".join(f"<Peer address={quoteattr(address)}/>" for address in addresses)
    discovery = "<ParticipantIndex>auto</ParticipantIndex>" if peers else ""
    discovery += f"<MaxAutoParticipantIndex>99</MaxAutoParticipantIndex><Peers>{peers}</Peers>"
    return f"<General>{general}</General><Discovery>{discovery}</Discovery>"
