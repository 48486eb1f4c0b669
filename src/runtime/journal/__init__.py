"""A run's events, and all that is read from them."""
