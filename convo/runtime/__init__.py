"""The engine under every agent: messages, the turn loop, the two drivers and the effect gate. All of it is private."""
