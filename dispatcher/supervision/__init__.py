"""Runs a project under supervisord: its private Redis, subscribers and dashboard."""
