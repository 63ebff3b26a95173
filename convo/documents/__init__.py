"""Reads tables, web pages, PDF and office files, for tools, retrieval and the notes on a task alike."""
