// A run's AG-UI feed, folded into what the page shows.
import { createParser } from "eventsource-parser";
import { useEffect, useRef, useState } from "preact/hooks";

import { base, key } from "../api";

export interface Node {
  skill: string;
  tool?: string;
  after?: string[];
  state: string;
  requestedTier?: string;
  tier?: string;
  model?: string;
  decision?: string;
  reason?: string;
  cost: string;
  error?: string;
}

export interface Approval {
  id: string;
  nodeId: string;
  tool: string;
  arguments: string;
  digest: string;
  price?: string;
  expiresAt?: string;
}

export interface Pause {
  reason: string;
  needed: string;
  expiresAt?: string;
}

export type Budget = Record<"ceiling" | "spent" | "unconfirmed" | "held" | "reserve" | "remaining", string>;

export interface State {
  run: { state: string; kind: string; reason?: string; pause?: Pause };
  budget: Budget;
  approvals: Approval[];
}

/** A model's text, or a tool call with its arguments as the text. */
export interface Entry {
  id: string;
  nodeId: string;
  text: string;
  open: boolean;
  tool?: string;
  result?: { state: string; content: string };
}

/** The fields of AG-UI's events that the console reads. */
interface FeedEvent {
  type: string;
  messageId: string;
  toolCallId: string;
  toolCallName: string;
  content: string;
  delta: string & { path: string; value: unknown }[];
  snapshot: State;
  outcome?: { type: string };
  metadata?: { nodeId?: string; state?: string; withdrawn?: boolean };
}

export class Feed {
  state?: State;
  nodes = new Map<string, Node>();
  entries = new Map<string, Entry>();
  /** Counts the changes to the graph's nodes and edges. */
  shape = 0;
  ended = false;

  apply(event: FeedEvent) {
    const id = event.type.startsWith("TOOL") ? event.toolCallId : event.messageId;
    const entry = this.entries.get(id);
    switch (event.type) {
      case "STATE_SNAPSHOT":
        this.state = event.snapshot;
        break;
      case "STATE_DELTA":
        for (const { path, value } of event.delta as { path: string; value: unknown }[]) this.change(path, value);
        break;
      case "TEXT_MESSAGE_START":
      case "TOOL_CALL_START":
        this.entries.set(id, { id, nodeId: event.metadata?.nodeId ?? "", text: entry?.text ?? "", open: true, tool: event.toolCallName });
        break;
      case "TEXT_MESSAGE_CONTENT":
      case "TOOL_CALL_ARGS":
        if (entry) entry.text += event.delta;
        break;
      case "TEXT_MESSAGE_END":
        if (event.metadata?.withdrawn) this.entries.delete(id);
        else if (entry) entry.open = false;
        break;
      case "TOOL_CALL_RESULT":
        if (entry) Object.assign(entry, { open: false, result: { state: event.metadata?.state, content: event.content } });
        break;
      case "RUN_FINISHED":
      case "RUN_ERROR":
        this.ended = event.outcome?.type !== "interrupt";
    }
  }

  /** Every operation of the feed sets a whole node, or a whole part of the state. */
  private change(path: string, value: unknown) {
    const [, part = "", escaped] = path.split("/");
    if (escaped === undefined) {
      this.state = { ...this.state, [part]: value } as State;
      return;
    }
    const [id, node] = [escaped.replaceAll("~1", "/").replaceAll("~0", "~"), value as Node];
    const old = this.nodes.get(id);
    if (!old || old.after?.length !== node.after?.length) this.shape++;
    this.nodes.set(id, node);
  }
}

/** Reads a feed from its start. It returns false if asking again is of no use. */
async function read(runId: string, feed: Feed, signal: AbortSignal, changed: () => void): Promise<boolean> {
  const response = await fetch(`${base}agui/runs/${encodeURIComponent(runId)}`, { headers: { Authorization: `Bearer ${key()}` }, signal });
  if (!response.ok || !response.body) return response.status >= 500;
  const parser = createParser({ onEvent: ({ data }) => feed.apply(JSON.parse(data) as FeedEvent) });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    parser.feed(part.value);
    changed();
  }
  return !feed.ended;
}

/** Follows a run. After a break it reads the feed afresh, and shows the old one until then. */
export function useFeed(runId: string): { feed: Feed; lost: boolean } {
  const [shown, show] = useState({ feed: new Feed(), lost: false });
  const over = useRef(false);
  // A browser opens only six connections to a server, so a tab out of sight gives up its own.
  const [hidden, setHidden] = useState(false);
  useEffect(() => {
    const changed = () => setHidden(document.hidden);
    document.addEventListener("visibilitychange", changed);
    changed();
    return () => document.removeEventListener("visibilitychange", changed);
  }, []);
  useEffect(() => {
    if (hidden || over.current) return;
    const abort = new AbortController();
    let timer: number | undefined;
    const follow = async (failures: number) => {
      const feed = new Feed();
      const again = await read(runId, feed, abort.signal, () => {
        // A larger graph is drawn less often.
        timer ??= setTimeout(() => {
          timer = undefined;
          over.current = feed.ended;
          show({ feed, lost: false });
        }, 30 + feed.nodes.size / 8);
      }).catch(() => true);
      if (!again || abort.signal.aborted) return;
      clearTimeout(timer);
      timer = undefined;
      show((old) => ({ feed: feed.state ? feed : old.feed, lost: true }));
      const tries = feed.state ? 0 : failures + 1;
      setTimeout(() => void follow(tries), Math.min(500 * 2 ** tries, 10_000));
    };
    void follow(0);
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [runId, hidden]);
  return shown;
}
