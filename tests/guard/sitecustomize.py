"""Refuses every address but loopback, in the tests and in each Python process that they start.

A refusal is also logged, so that a test fails even if a library swallows the exception.
"""

import ipaddress
import os
import sys

LOG_VARIABLE = "NSYNTH_WINDOWED_TEST_NETWORK_LOG"
_ADDRESS_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_NAME_EVENTS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def _is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost")
    return address.is_loopback or address.is_unspecified


def _guard(event, arguments):
    if event in _ADDRESS_EVENTS and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in _NAME_EVENTS:
        host = arguments[0]
    else:
        return
    if not _is_local(host):
        with open(os.environ[LOG_VARIABLE], "a") as log:
            log.write(f"{event} {host} from {sys.argv}\n")
        raise OSError(f"Tests may use only loopback, not {host}.")


sys.addaudithook(_guard)
