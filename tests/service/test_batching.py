import asyncio

from hypothesis import given
from hypothesis import strategies as st

import priceprobe as pp
from priceprobe.service.batching import Batches, each_apart


@given(st.lists(st.integers(-3, 20), min_size=1, max_size=40))
def test_each_good_call_is_stored_once_and_in_order(calls):
    stored = []

    def store(some):
        if bad := [each for each in some if each < 0]:
            raise pp.InputError(bad[0])
        stored.extend(some)
        return [2 * each for each in some]

    results = each_apart(store, calls)
    assert stored == [each for each in calls if each >= 0]
    assert [each.args[0] if isinstance(each, Exception) else each / 2 for each in results] == calls


def test_a_database_that_fails_is_waited_for_once():
    tries = []

    def store(some):
        tries.append(some)
        raise pp.StorageError("locked")

    assert len(each_apart(store, [1, 2, 3])) == 3 and len(tries) == 1


def test_a_call_that_comes_during_a_batch_is_in_the_next():
    async def run():
        seen, begun = [], asyncio.Event()

        async def work(calls):
            seen.append(calls)
            begun.set()
            await asyncio.sleep(0)
            return [-each for each in calls]

        batches = Batches(work)
        first = batches.submit(1)
        await begun.wait()
        second, abandoned, third = map(batches.submit, (2, 3, 4))
        abandoned.cancel()
        return await asyncio.gather(first, second, third), seen

    assert asyncio.run(run()) == ([-1, -2, -4], [[1], [2, 3, 4]])
