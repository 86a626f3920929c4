"""Fixtures that pytest finds through an entry point."""
