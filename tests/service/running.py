"""A real server, in a process of its own."""

import os
import re
import subprocess
import sys
import tempfile
import time

import httpx

SHOP, OWNER = "the-shops-key", "the-owners-key"
KEYS = {"PRICEPROBE_TOKEN": SHOP, "PRICEPROBE_ADMIN_TOKEN": OWNER}


def command(*arguments, before=()):
    return [sys.executable, "-m", "priceprobe", *map(str, before), "serve", *map(str, arguments)]


class Server:
    def __init__(self, *arguments, keys=KEYS, before=(), **options):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = {name: value for name, value in os.environ.items() if name not in KEYS} | keys
        self.process = subprocess.Popen(
            command(*arguments, "--port", 0, before=before),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            **options,
        )
        self.printed = ""
        while not (found := re.search(r"http://\S+", self.printed)):
            line = self.process.stdout.readline()
            assert line, self.log()
            self.printed += line
        self.url = found[0]
        self.anyone, self.shop, self.owner = map(self.client, (None, SHOP, OWNER))

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)

    def log(self):
        self._errors.seek(0)
        return self._errors.read()

    def stop(self):
        """Its exit status, once it and every process that holds its output have gone."""
        self.process.terminate()
        self.printed += self.process.communicate(timeout=60)[0]
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self.process.stdout.closed:
            self.stop()
        for each in (self.anyone, self.shop, self.owner, self._errors):
            each.close()


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found
