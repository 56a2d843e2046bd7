// The messages and services that are not named here are in @stipend-run/client/gen/FILE, for each FILE.proto.
export { Code, ConnectError } from "@connectrpc/connect";

export { type CallOptions, Client, type ClientOptions, type Hold, type HoldOptions, type RunOptions } from "./client.js";
export { BudgetError, RunError } from "./errors.js";
export type { Event } from "./gen/stipend/v1/event_pb.js";
export { NodeState, Planner, RunState } from "./gen/stipend/v1/graph_pb.js";
export { Cause, type Refusal } from "./gen/stipend/v1/ledger_pb.js";
export type { Run } from "./gen/stipend/v1/run_pb.js";
