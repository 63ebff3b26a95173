"""Agents that are called like functions, and nest like layers."""

from typing import TYPE_CHECKING

from convo.layers._lagent_names import other_names
from convo.layers.agents._agent import Agent, AsyncAgent, AsyncStreamingAgent, StreamingAgent
from convo.layers.agents._containers import AgentDict, AgentList
from convo.layers.agents._sequential import AsyncSequential, AsyncStreamingSequential, Sequential, StreamingSequential
from convo.layers.agents._tool_loop import AsyncReAct, FuncCall, ReAct
from convo.layers.agents.aggregator import DefaultAggregator, FewshotAggregator
from convo.layers.agents.stream import AgentForInternLM, AsyncAgentForInternLM, AsyncMathCoder, MathCoder

__all__ = [
    "Agent",
    "AgentDict",
    "AgentForInternLM",
    "AgentList",
    "AsyncAgent",
    "AsyncAgentForInternLM",
    "AsyncMathCoder",
    "AsyncReAct",
    "AsyncSequential",
    "AsyncStreamingAgent",
    "AsyncStreamingSequential",
    "DefaultAggregator",
    "FewshotAggregator",
    "FuncCall",
    "MathCoder",
    "ReAct",
    "Sequential",
    "StreamingAgent",
    "StreamingSequential",
]

if not TYPE_CHECKING:
    __getattr__ = other_names(__name__)
