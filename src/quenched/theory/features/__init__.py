"""Feature learning outside the dynamics engine: one large step, and one pass over the data."""
