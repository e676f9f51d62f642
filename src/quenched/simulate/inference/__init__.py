"""Real message passing."""
