import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamsed.audio.ring import Break, Ring

steps = st.lists(
    st.tuples(st.sampled_from(["write", "write", "read", "interrupt"]), st.integers(0, 90)),
    max_size=60,
)


@given(steps)
def test_every_sample_is_read_at_its_true_time_or_counted_as_dropped(steps):
    ring = Ring(capacity=64, granule=8, waits=False, on_ready=lambda: None)
    written = received = position = 0

    def read(most):
        nonlocal received, position
        item = ring.read(most)
        if isinstance(item, Break):
            assert item.resume_sample >= position
            position = item.resume_sample
        elif item is not None:  # each sample holds the time at which it was written
            assert item.tolist() == list(range(position, position + len(item)))
            received, position = received + len(item), position + len(item)

    for action, size in steps:
        if action == "write":
            ring.write(np.arange(ring.clock, ring.clock + size, dtype=np.float32))
            written += size
        elif action == "read":
            read(8 + size)
        else:
            ring.interrupt("source_lost", size)
    ring.close("end_of_input")
    while not ring.finished:
        read(64)
    assert (received + ring.dropped, position) == (written, ring.clock)


def test_a_file_waits_and_loses_nothing():
    ring, samples = (
        Ring(64, 8, waits=True, on_ready=lambda: None),
        np.arange(1001, dtype=np.float32),
    )
    writer = threading.Thread(target=lambda: (ring.write(samples), ring.close("end_of_input")))
    writer.start()
    parts = []
    while not ring.finished:
        if isinstance(item := ring.read(24), np.ndarray):
            parts.append(item)
    writer.join()
    assert np.array_equal(np.concatenate(parts), samples)
