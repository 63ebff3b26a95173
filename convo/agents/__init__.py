"""`ConversableAgent` and its kin. The public names are in `convo` and `convo.agentchat`."""
