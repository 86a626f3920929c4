"""Watching and repairing a running dispatcher. Installed as `dispatcher_monitor`."""
