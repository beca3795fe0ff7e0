"""Seconds to wait for a live test's database."""

TIMEOUT = 30.0
#: A shop's page is waiting on a server's answer.
SERVER_TIMEOUT = 2.0
