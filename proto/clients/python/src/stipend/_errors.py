"""The errors that are Stipend's own. Any other is a connectrpc.errors.ConnectError."""

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from .gen.stipend.v1.graph_pb import RunState
from .gen.stipend.v1.ledger_pb import Decision, Refusal
from .gen.stipend.v1.run_pb import Run


class BudgetError(Exception):
    """A budget or a limit stopped a run, or refused a hold. Trying again does not help."""

    def __init__(self, message: str, refusal: Refusal | None = None, run: Run | None = None) -> None:
        super().__init__(message)
        self.refusal = refusal
        """The cause, the account in the way and what was needed. None if no call was refused, as after an overrun."""
        self.run = run
        """The partial answer and the ledger. None for a hold."""


class RunError(Exception):
    """A run failed or was canceled."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return _ending(self.run)


def _ending(run: Run) -> str:
    return f"run {run.id} ended as {run.state.name.lower()}: {run.reason}"


def present(run: Run | None) -> Run:
    if run is None:
        raise ConnectError(Code.INTERNAL, "the server's reply has no run")
    return run


def outcome(reply: Run | None) -> Run:
    """Returns a run, unless it ended without completing."""
    run = present(reply)
    if run.state == RunState.EXHAUSTED:
        refusals = reversed(run.ledger.refusals if run.ledger else [])
        raise BudgetError(_ending(run), next((r for r in refusals if r.decision == Decision.REFUSE), None), run)
    if run.state in (RunState.FAILED, RunState.CANCELED):
        raise RunError(run)
    return run


def raise_refusal(error: ConnectError) -> None:
    """Raises a refusal as a BudgetError. A rate limit has the same code and no Refusal."""
    if error.code == Code.RESOURCE_EXHAUSTED:
        for detail in error.details:
            if refusal := detail.value(Refusal):
                raise BudgetError(error.message, refusal) from error
