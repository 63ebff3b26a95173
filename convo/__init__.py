"""Agents that solve tasks by talking and running code."""

__version__ = "0.1.0"
