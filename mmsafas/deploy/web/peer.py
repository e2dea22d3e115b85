"""The user account at the other end of a loopback connection."""

import ipaddress
import socket
import struct
import sys

# From Linux's sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _ANY = 4, 20, 1, 0xFFFFFFFF
_UID_OFFSET = 80  # of inet_diag_msg.idiag_uid, after the netlink header


def get_peer_uid(client: tuple[str, int], server: tuple[str, int | None]) -> int | None:
    """Return the owner of the TCP socket from ``client`` to ``server``, or None if unknown.

    Only Linux reports it without privileges. This is one lookup, whereas reading ``/proc/net/tcp``
    would scan every socket of the machine for each request.
    """
    if sys.platform != "linux" or server[1] is None:
        return None
    try:
        source, destination = ipaddress.ip_address(client[0]), ipaddress.ip_address(server[0])
        family = socket.AF_INET if source.version == 4 else socket.AF_INET6
        query = (
            struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)
            + struct.pack("!HH16s16s", client[1], server[1], source.packed, destination.packed)
            + struct.pack("=III", 0, _ANY, _ANY)
        )
        header = struct.pack("=IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            netlink.send(header + query)
            reply = netlink.recv(4096, socket.MSG_DONTWAIT)
    except OSError, ValueError:
        return None
    (message_type,) = struct.unpack_from("=H", reply, 4)
    is_found = message_type == _SOCK_DIAG_BY_FAMILY
    return struct.unpack_from("=I", reply, _UID_OFFSET)[0] if is_found else None
