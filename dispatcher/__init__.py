"""Events on Redis that are handled at once and never lost."""
