"""A coding agent, built from the public API alone. The `bricks-agent` command runs it."""

from bricks.coding.agent import coding_brick, run_agent
from bricks.coding.env import AgentEnv
from bricks.coding.errors import ActionError, PermissionDenied
from bricks.coding.events import AgentEvent, AnyAgentEvent
from bricks.coding.patches import Change, Patcher, Plan
from bricks.coding.permissions import Action, Permissions
from bricks.coding.shell import CommandResult, Shell
from bricks.coding.workspace import Content, Workspace

__all__ = [
    "Action",
    "ActionError",
    "AgentEnv",
    "AgentEvent",
    "AnyAgentEvent",
    "Change",
    "CommandResult",
    "Content",
    "Patcher",
    "PermissionDenied",
    "Permissions",
    "Plan",
    "Shell",
    "Workspace",
    "coding_brick",
    "run_agent",
]
