import { Code, ConnectError } from "@connectrpc/connect";

import { RunState } from "./gen/stipend/v1/graph_pb.js";
import { Decision, type Refusal, RefusalSchema } from "./gen/stipend/v1/ledger_pb.js";
import type { Run } from "./gen/stipend/v1/run_pb.js";

/** A budget or a limit stopped a run, or refused a hold. Trying again does not help. */
export class BudgetError extends Error {
  override name = "BudgetError";

  constructor(
    message: string,
    /** The cause, the account in the way and what was needed. Unset if no call was refused, as after an overrun. */
    readonly refusal?: Refusal,
    /** The partial answer and the ledger. Unset for a hold. */
    readonly run?: Run,
  ) {
    super(message);
  }
}

/** A run failed or was canceled. */
export class RunError extends Error {
  override name = "RunError";

  constructor(readonly run: Run) {
    super(ending(run));
  }
}

function ending(run: Run): string {
  return `run ${run.id} ended as ${RunState[run.state].toLowerCase()}: ${run.reason}`;
}

export function present<T>(part: T | undefined): T {
  if (part === undefined) throw new ConnectError("the server's reply is empty", Code.Internal);
  return part;
}

/** Returns a run, unless it ended without completing. */
export function outcome(run: Run): Run {
  if (run.state === RunState.EXHAUSTED) {
    throw new BudgetError(ending(run), run.ledger?.refusals.filter((r) => r.decision === Decision.REFUSE).at(-1), run);
  }
  if (run.state === RunState.FAILED || run.state === RunState.CANCELED) throw new RunError(run);
  return run;
}

/** Turns a refusal into a BudgetError. A rate limit has the same code and no Refusal, and stays as it is. */
export function typed(error: ConnectError): Error {
  const [refusal] = error.code === Code.ResourceExhausted ? error.findDetails(RefusalSchema) : [];
  return refusal ? new BudgetError(error.rawMessage, refusal) : error;
}
