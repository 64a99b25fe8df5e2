from hypothesis import given
from hypothesis import strategies as st

from snakeline.wire.spool import BLOCK, Room, Spool
from tests.support.seeded import seeded
from tests.support.standin import pattern

sizes = st.sampled_from([1, 100, 5000, BLOCK - 1, BLOCK, 3 * BLOCK + 7])
steps = st.tuples(st.integers(0, 2), st.one_of(sizes, sizes, st.sampled_from(["pop", "clear"])))
DATA = pattern(10 * BLOCK)


@seeded(150)
@given(st.lists(steps, max_size=30), st.sampled_from([0, 6000, 4 * BLOCK]), st.integers(0, 8))
def test_bodies_that_share_a_room_keep_their_bytes_and_give_it_all_back(steps, memory, blocks):
    room = Room(memory, blocks * BLOCK, None)
    spools, expected = [Spool(room) for _ in range(3)], [b""] * 3
    overran = False
    for number, (which, step) in enumerate(steps):
        spool = spools[which]
        if step == "clear":
            spool.clear()
            expected[which] = b""
        elif step != "pop":
            data = DATA[number : number + step]
            overran |= not spool.append(data)
            expected[which] += data
        elif spool.size:
            piece = spool.pop()
            assert expected[which].startswith(piece)
            expected[which] = expected[which][len(piece) :]
        assert [each.read() for each in spools] == expected
        assert room.disk_used <= room.disk_limit
        assert overran or room.memory_used <= memory
    for spool in spools:
        spool.clear()
    assert (room.memory_used, room.disk_used) == (0, 0)
    room.close()
