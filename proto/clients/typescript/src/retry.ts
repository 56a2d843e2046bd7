import { Code, ConnectError } from "@connectrpc/connect";

import { typed } from "./errors.js";

export type Span = "brief" | "lasting";

const firstPauseMs = 50;
const longestPauseMs = 2000;

/** The attempts at one call that is safe to repeat. They go on until the patience is used up. */
export class Retries {
  private usedMs = 0;
  private began = performance.now();

  constructor(
    private readonly patienceMs: number,
    /** A lasting call takes as long as its run. If it outlasts the patience it had reached the server, so the count starts afresh. */
    private readonly span: Span,
    private readonly signal?: AbortSignal,
  ) {}

  /** Waits for the next attempt, or throws if there is to be none. */
  async pauseAfter(thrown: unknown): Promise<void> {
    let error = ConnectError.from(thrown);
    // fetch reports every network failure as a TypeError, as it does when Node.js gives up on a reply after five minutes.
    if (error.cause instanceof TypeError && !this.signal?.aborted) {
      error = new ConnectError(`cannot reach the server: ${error.rawMessage}`, Code.Unavailable, undefined, undefined, error.cause);
    }
    const tookMs = performance.now() - this.began;
    this.usedMs = this.span === "lasting" && tookMs > this.patienceMs ? 0 : this.usedMs + tookMs;
    if (error.code !== Code.Unavailable || this.usedMs >= this.patienceMs) throw typed(error);

    const pauseMs = Math.min(firstPauseMs + this.usedMs, longestPauseMs);
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    this.usedMs += pauseMs;
    this.began = performance.now();
  }

  async call<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await this.pauseAfter(error);
      }
    }
  }
}
