import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamsed.audio.sources.scheduling import wait_for_turns


@pytest.mark.parametrize(
    ("before", "after"), [(os.SCHED_OTHER, os.SCHED_BATCH), (os.SCHED_IDLE, os.SCHED_IDLE)]
)
def test_only_the_calling_thread_waits_for_turns_and_a_users_policy_stays(before, after):
    if subprocess.run(["chrt", "--batch", "0", "chrt", "--other", "0", "true"]).returncode:
        pytest.skip("this system does not let a thread choose its policy")
    own_policy = os.sched_getscheduler(0)

    def policy_afterwards():
        os.sched_setscheduler(0, before, os.sched_param(0))
        wait_for_turns()
        return os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(policy_afterwards).result() == after
    assert os.sched_getscheduler(0) == own_policy
