"""A run from its start to its end, and the workers that take up stored ones."""
