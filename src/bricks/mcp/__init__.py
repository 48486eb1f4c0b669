"""The tools of MCP servers, for a Brick's `tools=`. Needs the `mcp` extra."""

from bricks.mcp.toolset import MCPTools

__all__ = ["MCPTools"]
