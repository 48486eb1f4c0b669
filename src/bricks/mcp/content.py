"""An MCP tool's result as a value for a model."""

from __future__ import annotations

from base64 import b64decode
from typing import TYPE_CHECKING, Any

from runtime.data.files import MAX_FILE_BYTES, File

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock


def output_of(result: CallToolResult) -> Any:
    """Text, or a list of texts and files. Structured content stands in only where the server sent nothing else."""
    parts = [_part(block) for block in result.content]
    if not parts and result.structured_content is not None:
        return result.structured_content
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else parts


def _part(block: ContentBlock) -> str | File:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[resource {block.name}: {block.uri}]"
    if block.type == "resource":
        resource = block.resource
        return resource.text if hasattr(resource, "text") else _file(resource.blob, resource.mime_type)
    return _file(block.data, block.mime_type)


def _file(base64: str, claimed_type: str | None) -> str | File:
    """The bytes decide the type, since a provider refuses a whole request for one mislabelled image."""
    try:
        return File(b64decode(base64))
    except ValueError:
        return (
            f"[{claimed_type or 'binary'} content was left out: it is not a PNG, JPEG, GIF, WebP or PDF "
            f"of up to {MAX_FILE_BYTES // 2**20} MiB]"
        )
