"""Agents that are called like functions, and nest like layers."""

from convo.layers.agents._agent import Agent
from convo.layers.agents._forms import AsyncAgent, AsyncStreamingAgent, Sequential, StreamingAgent
from convo.layers.agents._func_call import FuncCall
from convo.layers.agents._react import ReAct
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
