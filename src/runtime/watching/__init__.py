"""Observers, listeners, logs and traces. None of them can change a run."""
