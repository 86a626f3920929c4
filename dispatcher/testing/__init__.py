"""Help for testing code that publishes or handles events."""
