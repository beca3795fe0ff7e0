"""The type of `Store.transaction`, for code that is handed it in place of the store."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import sqlalchemy as sa

Transactions = Callable[[], AbstractContextManager[sa.Connection]]
