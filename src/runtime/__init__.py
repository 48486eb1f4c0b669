"""What every run shares: the journal and its events, usage and prices, budgets, approvals and stores."""

from runtime.approvals import ApprovalRequest, Completed, Decision, Deny, Edit
from runtime.budget import Budget
from runtime.context import Context
from runtime.default_prices import default_price_table
from runtime.emitter import Emitted, Emitter
from runtime.errors import (
    BricksError,
    ConfigError,
    InvalidValue,
    JournalMismatch,
    LimitReached,
    NotFound,
    RunBusy,
    RunCancelled,
    RunError,
    RunExists,
    RunFailed,
    RunStopped,
    StoreError,
)
from runtime.events import (
    AnyEvent,
    AppEvent,
    ApprovalRequested,
    ApprovalResolved,
    ContextTrimmed,
    MessageAdded,
    ModelDelta,
    ModelError,
    ModelFinish,
    ModelStart,
    RunEvent,
    RunFinish,
    RunQueued,
    RunResume,
    RunStart,
    RunUntrusted,
    StructureDecided,
    StructureHop,
    ToolCalled,
    ToolError,
    ToolResult,
    ToolStart,
)
from runtime.function import FunctionNode
from runtime.log import EventLogger
from runtime.messages import Message, ToolCall
from runtime.options import ResumeOptions, RunOptions
from runtime.price_files import load_prices
from runtime.prices import Price
from runtime.redaction import compact, mask_secrets, redact
from runtime.result import RunResult
from runtime.runnable import Runnable
from runtime.runtime import Runtime
from runtime.stores.base import RunInfo
from runtime.stores.checkpointers import FileCheckpointer, InMemoryCheckpointer
from runtime.stores.checkpoints import Checkpointer, CheckpointState
from runtime.stream import RunStream
from runtime.tracing import get_tracer
from runtime.usage import Totals, Usage, UsageReport
from runtime.values import Untrusted

__all__ = [
    "AnyEvent",
    "AppEvent",
    "ApprovalRequest",
    "ApprovalRequested",
    "ApprovalResolved",
    "BricksError",
    "Budget",
    "CheckpointState",
    "Checkpointer",
    "Completed",
    "ConfigError",
    "Context",
    "ContextTrimmed",
    "Decision",
    "Deny",
    "Edit",
    "Emitted",
    "Emitter",
    "EventLogger",
    "FileCheckpointer",
    "FunctionNode",
    "InMemoryCheckpointer",
    "InvalidValue",
    "JournalMismatch",
    "LimitReached",
    "Message",
    "MessageAdded",
    "ModelDelta",
    "ModelError",
    "ModelFinish",
    "ModelStart",
    "NotFound",
    "Price",
    "ResumeOptions",
    "RunBusy",
    "RunCancelled",
    "RunError",
    "RunEvent",
    "RunExists",
    "RunFailed",
    "RunFinish",
    "RunInfo",
    "RunOptions",
    "RunQueued",
    "RunResult",
    "RunResume",
    "RunStart",
    "RunStopped",
    "RunStream",
    "RunUntrusted",
    "Runnable",
    "Runtime",
    "StoreError",
    "StructureDecided",
    "StructureHop",
    "ToolCall",
    "ToolCalled",
    "ToolError",
    "ToolResult",
    "ToolStart",
    "Totals",
    "Untrusted",
    "Usage",
    "UsageReport",
    "compact",
    "default_price_table",
    "get_tracer",
    "load_prices",
    "mask_secrets",
    "redact",
]
