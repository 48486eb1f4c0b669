"""How an action fails."""

from runtime import BricksError


class ActionError(BricksError):
    """An action could not be done. The message goes back to the model, and the run carries on."""


class PermissionDenied(ActionError):
    """An action is not allowed."""
