import { type Timestamp, timestampMs } from "@bufbuild/protobuf/wkt";

const formats = new Map<string, Intl.NumberFormat>();

/** Money for reading: four significant digits or two decimals, whichever says more. Exact keeps every digit. */
export function money(amount: string | number, currency: string, exact = false): string {
  const size = Math.abs(Number(amount));
  const decimals = exact ? 9 : size === 0 ? 2 : Math.min(9, Math.max(2, 3 - Math.floor(Math.log10(size))));
  const iso = /^[A-Z]{3}$/.test(currency);
  let format = formats.get(currency + decimals);
  if (!format) {
    format = new Intl.NumberFormat("en", { ...(iso && { style: "currency", currency }), minimumFractionDigits: 2, maximumFractionDigits: decimals });
    formats.set(currency + decimals, format);
  }
  return format.format((amount || 0) as number) + (iso ? "" : ` ${currency}`); // Intl reads a decimal string exactly
}

export const count = (n: number | bigint) => n.toLocaleString("en");

export const ms = (time?: Timestamp) => (time ? timestampMs(time) : undefined);

export function duration(millis: number): string {
  if (millis < 1000) return `${millis < 10 ? Number(millis.toFixed(1)) : Math.round(millis)} ms`;
  if (millis < 60_000) return `${(millis / 1000).toFixed(1)} s`;
  const minutes = Math.floor(millis / 60_000);
  return minutes < 60 ? `${minutes} min ${Math.floor(millis / 1000) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

/** "5 min. ago", or "in 2 hr.". */
export function fromNow(time: number): string {
  const minutes = (time - Date.now()) / 60_000;
  if (Math.abs(minutes) < 1) return minutes > 0.1 ? "within a minute" : "just now";
  if (Math.abs(minutes) < 60) return relative.format(Math.round(minutes), "minute");
  return Math.abs(minutes) < 48 * 60 ? relative.format(Math.round(minutes / 60), "hour") : relative.format(Math.round(minutes / 1440), "day");
}

/** A generated enum's value as the feed writes it. */
export const word = (names: Record<number, string>, value: number) => (value ? (names[value] ?? "").toLowerCase() : "");

/** A principal without the levels that were left out. */
export const principal = (path: string) => path.replace(/(\/_)+$/, "");

/** Indents JSON without parsing its numbers or dropping a repeated key, so that a person approves exactly what is sent. */
export function indent(json: string): string {
  if (!/^\s*[{[]/.test(json) || json.length < 60) return json;
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(Math.max(depth, 0), 20));
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{[,:]\s*|\s*[}\]]/g, (token) => {
    const mark = token.trim();
    if (mark === "{" || mark === "[") return depth++, mark + line();
    if (mark === "}" || mark === "]") return depth--, line() + mark;
    return mark === "," ? mark + line() : mark === ":" ? ": " : token;
  });
}
