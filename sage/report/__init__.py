"""A run's HTML page. It knows nothing of the engine: it is given plain data."""
