"""Retrieval from documents, and teaching."""
