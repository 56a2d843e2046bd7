import type { DescService, MessageInitShape } from "@bufbuild/protobuf";
import { type Client as ServiceClient, createClient, type Transport } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";

import { outcome, present } from "./errors.js";
import { AccountService } from "./gen/stipend/v1/account_pb.js";
import type { Event } from "./gen/stipend/v1/event_pb.js";
import { HoldRequestSchema, HoldService, SettleRequestSchema, type SettleResponse } from "./gen/stipend/v1/hold_pb.js";
import { KeyService } from "./gen/stipend/v1/key_pb.js";
import { type Run, RunService, StartRunRequestSchema } from "./gen/stipend/v1/run_pb.js";
import { SpendService } from "./gen/stipend/v1/spend_pb.js";
import { randomKey, request } from "./requests.js";
import { Retries, type Span } from "./retry.js";

const defaultUrl = "http://127.0.0.1:8113";

export interface ClientOptions {
  /** Default: STIPEND_URL, or else where `stipend up` listens. */
  url?: string;
  /** Default: STIPEND_KEY. */
  key?: string;
  /** How long the client's own methods keep trying while the server is away. Default: 30 s. The generated clients never retry. */
  patienceMs?: number;
  fetch?: typeof globalThis.fetch;
}

export interface CallOptions {
  /** Stops the waiting. A run goes on, under its ceiling. */
  signal?: AbortSignal;
}

export type RunOptions = MessageInitShape<typeof StartRunRequestSchema>;
export type HoldOptions = MessageInitShape<typeof HoldRequestSchema>;

/** Money set aside for something that the caller pays for itself. */
export interface Hold {
  readonly id: string;
  readonly runId: string;
  readonly amount: string;
  /** Charges the real cost, and frees the rest. */
  settle(cost: string): Promise<SettleResponse>;
  /** Frees a hold of which nothing was spent. */
  release(reason?: string): Promise<void>;
}

/** Calls a Stipend server. */
export class Client {
  readonly runs: ServiceClient<typeof RunService>;
  readonly holds: ServiceClient<typeof HoldService>;
  readonly keys: ServiceClient<typeof KeyService>;
  readonly accounts: ServiceClient<typeof AccountService>;
  readonly spend: ServiceClient<typeof SpendService>;
  private readonly transport: Transport;
  private readonly patienceMs: number;

  constructor(options: ClientOptions = {}) {
    const env = typeof process === "undefined" ? {} : process.env;
    const baseUrl = (options.url ?? env.STIPEND_URL)?.trim() || defaultUrl;
    const key = (options.key ?? env.STIPEND_KEY)?.trim();
    if (!/^https?:\/\//i.test(baseUrl) || !URL.canParse(baseUrl)) throw new TypeError(`${options.url ? "url" : "STIPEND_URL"} is not a URL like ${defaultUrl}`);
    if (!key) throw new TypeError("there is no key: pass one, or set STIPEND_KEY to one from `stipend keys create`");
    if (!/^[ -~]+$/.test(key)) throw new TypeError("the key has a character that no key has: copy it again");

    this.patienceMs = options.patienceMs ?? 30_000;
    this.transport = createConnectTransport({
      baseUrl,
      fetch: options.fetch,
      useBinaryFormat: true,
      interceptors: [
        (next) => (call) => {
          call.header.set("Authorization", `Bearer ${key}`);
          return next(call);
        },
      ],
    });
    this.runs = this.service(RunService);
    this.holds = this.service(HoldService);
    this.keys = this.service(KeyService);
    this.accounts = this.service(AccountService);
    this.spend = this.service(SpendService);
  }

  /** Returns the generated client of any service, with this one's URL and key. */
  service<Service extends DescService>(service: Service): ServiceClient<Service> {
    return createClient(service, this.transport);
  }

  /**
   * Starts a run, and returns it once it has completed or waits for a person. Throws BudgetError or RunError.
   * Without a job key the run gets a random one, so a retry never starts a second run.
   */
  async run(fields: RunOptions, options: CallOptions = {}): Promise<Run> {
    return outcome(await this.begin(fields, true, options));
  }

  /** Starts a run, and returns it as soon as it is durable. */
  start(fields: RunOptions, options: CallOptions = {}): Promise<Run> {
    return this.begin(fields, false, options);
  }

  /** Is `run` for a run that has been started. */
  async wait(runId: string, options: CallOptions = {}): Promise<Run> {
    const { run } = await this.retries("lasting", options).call(() => this.runs.getRun({ runId, wait: true }, options));
    return outcome(present(run));
  }

  /** Yields a run's events from its first until it ends, each once, however often the connection breaks. */
  async *events(runId: string, options: CallOptions = {}): AsyncGenerator<Event, void> {
    const retries = this.retries("lasting", options);
    for (let yielded = 0; ; ) {
      // Connect keeps a stream open when its reader leaves early.
      const left = new AbortController();
      const signal = options.signal ? AbortSignal.any([left.signal, options.signal]) : left.signal;
      try {
        let received = 0;
        for await (const { events } of this.runs.watchRun({ runId }, { signal })) {
          yield* events.slice(yielded - received);
          received += events.length;
          yielded = Math.max(yielded, received);
        }
        return;
      } catch (error) {
        await retries.pauseAfter(error);
      } finally {
        left.abort();
      }
    }
  }

  /**
   * Takes a hold, or throws BudgetError, and returns what spend does. Spend should settle or release the hold.
   * If it does neither, the whole amount is charged. If it does neither and throws, the cost is unknown,
   * so the hold stays open and becomes an unconfirmed charge at its deadline.
   */
  async withHold<T>(fields: HoldOptions, spend: (hold: Hold) => T | Promise<T>, options: CallOptions = {}): Promise<T> {
    const own = { ...request(HoldRequestSchema, fields), requestId: fields.requestId || randomKey() };
    const granted = await this.retries("brief", options).call(() => this.holds.hold(own, options));
    const { id, amount } = present(granted.hold);
    let decided = false;
    const hold: Hold = {
      id,
      amount,
      runId: granted.runId,
      settle: (cost) => {
        decided = true;
        const settlement = request(SettleRequestSchema, { holdId: id, cost });
        return this.retries("brief").call(() => this.holds.settle(settlement));
      },
      release: async (reason) => {
        decided = true;
        await this.retries("brief").call(() => this.holds.release({ holdId: id, reason }));
      },
    };
    const result = await spend(hold);
    if (!decided) await hold.settle(amount);
    return result;
  }

  private async begin(fields: RunOptions, wait: boolean, options: CallOptions): Promise<Run> {
    const own = { ...request(StartRunRequestSchema, fields), jobKey: fields.jobKey || randomKey(), wait };
    if (own.dryRun) throw new TypeError("a dry run makes a quote and no run: call runs.startRun for it");
    return present((await this.retries("lasting", options).call(() => this.runs.startRun(own, options))).run);
  }

  private retries(span: Span, options: CallOptions = {}): Retries {
    return new Retries(this.patienceMs, span, options.signal);
  }
}
