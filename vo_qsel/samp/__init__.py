"""Talking to desktop tools."""
