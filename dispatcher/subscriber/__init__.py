"""A subscriber is two processes: a runner with the user's code, under a keeper with none."""
