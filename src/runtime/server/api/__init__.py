"""The routes that take and give JSON."""
