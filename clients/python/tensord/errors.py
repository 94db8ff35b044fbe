class TensordError(Exception):
    """The daemon's sentence, with its `code` and HTTP `status` (0 if it did not answer)."""

    def __init__(self, message: str, code: str, status: int = 0, completed: int = 0) -> None:
        super().__init__(message, code, status, completed)
        self.message = message
        self.code = code
        self.status = status
        self.completed = completed  # the runs of a `repeat` that were done

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class NoReplyError(TensordError):
    """The request may or may not have been applied."""


class EpochChangedError(TensordError):
    """The daemon restarted, and may have lost state. Requests begun after this go through."""


class SessionEndedError(TensordError):
    """What was made without a name has gone with its session. New things get a new session."""


class ShardBehindError(TensordError):
    """One daemon has taken fewer steps than the others."""


class StepsLostError(EpochChangedError):
    """The daemon lacks steps that a `tensord.torch` optimizer took. See its `recover`."""


class InvalidSettingError(TensordError, ValueError):
    """PyTorch's ValueError for an optimizer's argument."""
