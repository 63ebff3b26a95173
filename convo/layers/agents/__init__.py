"""Agents that are called like functions, and nest like layers."""

from convo.layers.agents._agent import Agent, AsyncAgent, AsyncStreamingAgent, Sequential, StreamingAgent
from convo.layers.agents._tool_loop import FuncCall, ReAct
from convo.layers.agents.aggregator import DefaultAggregator, FewshotAggregator

__all__ = [
    "Agent",
    "AsyncAgent",
    "AsyncStreamingAgent",
    "DefaultAggregator",
    "FewshotAggregator",
    "FuncCall",
    "ReAct",
    "Sequential",
    "StreamingAgent",
]
