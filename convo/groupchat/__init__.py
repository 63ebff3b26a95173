"""Conversations among several agents. The public names are in `convo` and `convo.agentchat`."""
