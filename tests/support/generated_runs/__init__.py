"""Tests the journal as a database is tested: with generated programs, faults, and an oracle.

    PYTHONPATH=tests/support python -m generated_runs FIRST_SEED COUNT

`programs` makes a program from a seed, `world` is all that it touches, and `trial` runs it again and again with kills,
outages and other schedules, checking the rules in convo/journal/_rules.py.
"""
