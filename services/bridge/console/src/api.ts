// The generated clients, and the key that they send.
import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

import { AccountService } from "./gen/stipend/v1/account_pb";
import { ConsoleService, type GetSessionResponse } from "./gen/stipend/v1/console_pb";
import { KeyService, type Right } from "./gen/stipend/v1/key_pb";
import { RunService } from "./gen/stipend/v1/run_pb";
import { SpendService } from "./gen/stipend/v1/spend_pb";
import { TraceService } from "./gen/stipend/v1/trace_pb";

// The key is in local storage and not in a cookie, which other ports of this host would be sent too.
const stored = "stipend.key";

/** Where the server is, under whatever path a proxy has put it. */
export const base = new URL(".", location.href).href;

export const key = () => localStorage.getItem(stored) ?? "";

/** Fired when the key changes. Its detail says why, if the server refused the old one. */
export const keyChanged = "stipend:key";

export function setKey(secret: string, why = "") {
  if (secret) localStorage.setItem(stored, secret);
  else localStorage.removeItem(stored);
  dispatchEvent(new CustomEvent(keyChanged, { detail: why }));
}

const transport = createConnectTransport({
  baseUrl: base,
  useBinaryFormat: true,
  interceptors: [
    (next) => async (request) => {
      const sent = key();
      request.header.set("Authorization", `Bearer ${sent}`);
      try {
        return await next(request);
      } catch (error) {
        if (ConnectError.from(error).code === Code.Unauthenticated && sent === key()) {
          setKey("", "The server does not accept that key. One from a sign-in link lasts only until the server restarts.");
        }
        throw error;
      }
    },
  ],
});

export const accounts = createClient(AccountService, transport);
export const keys = createClient(KeyService, transport);
export const runs = createClient(RunService, transport);
export const sessions = createClient(ConsoleService, transport);
export const spend = createClient(SpendService, transport);
export const traces = createClient(TraceService, transport);

/** Trades the code of a sign-in link for its key. */
export async function redeem(code: string): Promise<string> {
  const response = await fetch(`${base}console/sign-in`, { method: "POST", headers: { Authorization: `Bearer ${code}` } });
  const body = (await response.json()) as { key?: string; message?: string };
  if (!body.key) throw new Error(body.message);
  return body.key;
}

/** An error in words for a person. */
export function explain(error: unknown): string {
  const { rawMessage, code, cause } = ConnectError.from(error);
  if (code === Code.Unknown && cause instanceof TypeError) return "The server cannot be reached.";
  return rawMessage.charAt(0).toUpperCase() + rawMessage.slice(1);
}

export const Session = createContext<GetSessionResponse | undefined>(undefined);

/** The session, inside the signed-in part of the page. */
export const useSession = () => useContext(Session)!;

export const useRight = (right: Right) => useSession().rights.includes(right);
