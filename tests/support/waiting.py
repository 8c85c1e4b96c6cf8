import time


def wait_for(condition, within_s=180):
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"did not happen within {within_s} s"
        time.sleep(0.05)
    return result
