"""`Experiment` over HTTP, and its dashboard. It has no pricing logic, and its own process loads no torch."""

import logging

logger = logging.getLogger("priceprobe")
