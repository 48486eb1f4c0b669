"""The ways to report a run. They know nothing of commands, and all but `summary` take any pydantic models as events."""
