"""An experiment's database: an append-only log in SQLite or PostgreSQL. All the SQL is in this folder."""

from priceprobe.live.store.database import Store

__all__ = ["Store"]
