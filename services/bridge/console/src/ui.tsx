// The pieces that every page is made of.
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { useSession } from "./api";
import { count, fromNow, money, ms } from "./format";
import type { Query } from "./hooks";

type Children = { children?: ComponentChildren };

const tones: Record<string, string[]> = {
  success: ["completed", "succeeded", "settled", "active"],
  info: ["running", "wait"],
  warning: ["waiting", "exhausted", "downgrade", "branch", "pause", "unconfirmed", "outcome_unknown", "simulated"],
  danger: ["failed", "refused", "refuse", "rejected", "overrun", "suspended"],
};

export const toneOf = (state: string) => Object.keys(tones).find((tone) => tones[tone]?.includes(state)) ?? "neutral";

export const Badge = ({ state }: { state: string }) => (state ? <span class={`badge ${toneOf(state)} is-${state}`}>{state.replace("_", " ")}</span> : null);

export function Money({ amount, exact }: { amount: string; exact?: boolean }) {
  const { currency } = useSession();
  return <span class="number" title={`${amount || 0} ${currency}`}>{money(amount, currency, exact)}</span>;
}

export function When({ time }: { time?: Timestamp | string }) {
  const at = typeof time === "string" ? Date.parse(time) : ms(time);
  return at === undefined ? null : <time dateTime={new Date(at).toISOString()} title={new Date(at).toLocaleString()}>{fromNow(at)}</time>;
}

export const RunLink = ({ id }: { id: string }) => <a class="mono" href={`#/runs/${id}`}>{id}</a>;

export function Page({ title, about, actions, children }: Children & { title: string; about?: ComponentChildren; actions?: ComponentChildren }) {
  useEffect(() => void (document.title = `${title.slice(0, 60)} · Stipend`), [title]);
  return (
    <>
      <header class="page-head">
        <div>
          <h1>{title}</h1>
          {about && <div class="about">{about}</div>}
        </div>
        <div class="row">{actions}</div>
      </header>
      {children}
    </>
  );
}

export const Card = ({ title, aside, flush, children }: Children & { title?: string; aside?: ComponentChildren; flush?: boolean }) => (
  <section class={flush ? "card flush" : "card"} aria-label={title}>
    {title && <header><h2>{title}</h2>{aside}</header>}
    {children}
  </section>
);

export const Notice = ({ tone, children }: Children & { tone: string }) =>
  children ? <div class={`notice ${tone}`} role={tone === "danger" ? "alert" : "status"}>{children}</div> : null;

export const Empty = ({ title, children }: Children & { title: string }) => (
  <div class="empty"><strong>{title}</strong><span>{children}</span></div>
);

/** A query's data, or else why there is none. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ComponentChildren }) {
  return (
    <>
      {query.error && <Notice tone="danger"><span>{query.error}</span><button onClick={query.reload}>Try again</button></Notice>}
      {query.data !== undefined ? children(query.data) : !query.error && <div class="empty loading" role="status">Loading…</div>}
    </>
  );
}

export const Field = ({ label, hint, children }: Children & { label: string; hint?: string }) => (
  <label class="field"><span>{label}</span>{children}{hint && <small>{hint}</small>}</label>
);

export const Stat = ({ label, swatch, children }: Children & { label: string; swatch?: string }) => (
  <div class="stat"><dt>{swatch && <i class={`swatch ${swatch}`} />}{label}</dt><dd>{children}</dd></div>
);

/** One of a few options, all in view. */
export function Choice({ label, value, options, onChange }: { label: string; value: string; options: Record<string, string>; onChange: (value: string) => void }) {
  return (
    <div class="choice" role="group" aria-label={label}>
      {Object.entries(options).map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>{text}</button>
      ))}
    </div>
  );
}

/** What has become of a ceiling. The reserve is at its far end. */
export function Meter({ ceiling, reserve = "0", ...used }: { ceiling: string; spent: string; unconfirmed: string; held: string; reserve?: string }) {
  const total = Number(used.spent) + Number(used.unconfirmed) + Number(used.held);
  const width = (amount: string) => ({ width: `${(100 * Number(amount)) / (Math.max(Number(ceiling), total) || 1)}%` });
  const text = `${used.spent} spent, ${used.unconfirmed} unconfirmed and ${used.held} held, of ${ceiling}`;
  return (
    <div class="meter" role="meter" aria-label="Use of the ceiling" aria-valuemax={Number(ceiling)} aria-valuenow={total} aria-valuetext={text} title={text}>
      <i class="reserve" style={width(reserve)} />
      {(["spent", "unconfirmed", "held"] as const).map((part) => <i key={part} class={part} hidden={!Number(used[part])} style={width(used[part])} />)}
    </div>
  );
}

/** Shows a long list a part at a time. Returns the part, and the button for more. */
export function useSome<T>(items: T[], step = 200): [T[], ComponentChildren] {
  const [limit, setLimit] = useState(step);
  const more = items.length > limit && <button class="more" onClick={() => setLimit(limit + step)}>Show more ({count(items.length - limit)} left)</button>;
  return [items.slice(0, limit), more];
}

/** A column's heading, its cell for a row, and its class. */
export type Column<T> = [string, (row: T) => ComponentChildren, string?];

export function Table<T>({ rows, columns, rowKey }: { rows: T[]; columns: Column<T>[]; rowKey?: (row: T) => string }) {
  const [some, more] = useSome(rows);
  return (
    <div class="scroll">
      <table>
        <thead><tr>{columns.map(([name, , kind], i) => <th key={i} class={kind}>{name}</th>)}</tr></thead>
        <tbody>
          {some.map((row, i) => <tr key={rowKey?.(row) ?? i}>{columns.map(([, cell, kind], j) => <td key={j} class={kind}>{cell(row)}</td>)}</tr>)}
        </tbody>
      </table>
      {more}
    </div>
  );
}

export function Dialog({ title, onClose, children }: Children & { title?: string; onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <header><h2>{title}</h2><button type="button" class="quiet" aria-label="Close" onClick={() => dialog.current?.close()}>✕</button></header>
      {children}
    </dialog>
  );
}

export function Copy({ text }: { text: string }) {
  const [copied, setCopied] = useState("");
  if (!isSecureContext) return null; // there is no clipboard
  return <button type="button" class="quiet" onClick={() => void navigator.clipboard.writeText(text).then(() => setCopied(text))}>{copied === text ? "Copied" : "Copy"}</button>;
}

/** Names and values. A value that is empty is left out. */
export const Facts = ({ of }: { of: Record<string, ComponentChildren> }) => (
  <dl class="facts">{Object.entries(of).map(([name, value]) => (value ? <div key={name}><dt>{name}</dt><dd>{value}</dd></div> : null))}</dl>
);
