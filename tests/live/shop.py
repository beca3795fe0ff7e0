"""A shop that records each evening."""

from datetime import date, timedelta

import numpy as np

import priceprobe as pp


def day(number):
    return date(2026, 3, 1) + timedelta(number)


def create(folder, prices, **options):
    return pp.Experiment.create(folder / "test.db", prices, seed=0, auto_refresh=False, **options)


def evenings(test, days, traffic, known, start=0):
    """``known(today, visitors)`` gives a day's visitors and its sales by age. There is no noise."""
    log = {}
    for today in range(start, start + days):
        log[today] = known(today, (test.allocation().to_numpy() * traffic).round())
        for then, (visitors, sales) in log.items():
            if today - then in sales:
                test.record(day(then), visitors, np.round(sales[today - then]), as_of=day(today))
        test.refresh()
        yield today


def run(*arguments, **options):
    for _ in evenings(*arguments, **options):
        pass
