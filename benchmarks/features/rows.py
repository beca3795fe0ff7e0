"""What a row of the wide benchmark is."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

PYTHON, CLI, SERVICE = "Python", "CLI", "service"
Work = Callable[[], object]
#: Makes the input of a given size, which is not timed, and returns the work on it, which is.
Prepare = Callable[[int], Work]


@dataclass(frozen=True)
class Yardstick:
    """A peer, or the plain work. If it is ``linear``, it is timed at size 1 and multiplied."""

    name: str
    prepare: Prepare
    linear: bool = False
    imports: Work | None = None

    def after_importing(self, module: str) -> "Yardstick":
        """For a command, which must start Python and load at least this module."""
        return replace(self, name=f"`import {module}`, and {self.name}", imports=importing(module))


@dataclass(frozen=True)
class Row:
    """A feature, timed at a ``small`` size, a ``large`` one and ten times that."""

    feature: str
    prepare: Prepare
    yardstick: Yardstick
    small: int
    large: int
    unit: str
    interface: str = PYTHON

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.small, self.large, 10 * self.large

    def as_command(self, words: Callable[[int], str], needs: str = "torch", **changes) -> "Row":
        """The same feature through the CLI."""
        yardstick = self.yardstick.after_importing(needs)
        return replace(self, prepare=lambda size: command(words(size)), yardstick=yardstick, interface=CLI, **changes)


def python(*words: str) -> None:
    subprocess.run([sys.executable, "-W", "ignore", *words], check=True, stdout=subprocess.DEVNULL)


def command(words: str) -> Work:
    return partial(python, "-m", "priceprobe", *words.split())


@cache
def importing(module: str) -> Work:
    return partial(python, "-c", f"import {module}")
