"""Tasks and threads, on asyncio and trio alike."""
