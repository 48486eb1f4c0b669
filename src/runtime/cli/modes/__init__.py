"""The four ways to report a run. They know nothing of commands, and take any pydantic models as events."""
