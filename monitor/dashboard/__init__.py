"""The web pages, `/metrics` and `/health`."""
