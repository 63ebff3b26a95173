"""Counts work, for tests of how a cost grows."""

import sys


def python_steps(job):
    """How many lines of Python `job` runs on this thread."""
    steps = 0

    def trace(frame, event, argument):
        nonlocal steps
        steps += event == "line"
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        job()
    finally:
        sys.settrace(before)
    return steps


def growth(job_of_size, size):
    """How many times as many lines a job of ten times the size runs. `job_of_size(size)` gives the job."""
    job_of_size(size)()  # for its imports
    return python_steps(job_of_size(10 * size)) / python_steps(job_of_size(size))


def spy(monkeypatch, owner, name):
    """Returns a list that gets the arguments of each call of `owner.name`."""
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or real(*args, **kwargs))
    return calls
