"""Abilities that are added to an existing agent. Programs import them from `convo.agentchat.contrib.capabilities`."""
