// A2UI's values: literals, bindings to the data model, and the functions of the basic catalog.
export type Fields = Record<string, unknown>;

export const isFields = (value: unknown): value is Fields => typeof value === "object" && value !== null && !Array.isArray(value);

export const text = (value: unknown): string => (value === undefined || value === null ? "" : typeof value === "string" ? value : JSON.stringify(value));

/** Where a component reads its data: in the whole model, and for relative paths in a template's item. */
export interface Scope {
  data: Fields;
  item: string[];
}

export function keysOf(path: string, scope: Scope): string[] {
  const keys = path.split("/").filter(Boolean).map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
  return path.startsWith("/") ? keys : [...scope.item, ...keys];
}

/** A field of the value itself, never one that every object inherits. */
export const own = (value: unknown, key: string): unknown => (typeof value === "object" && value && Object.hasOwn(value, key) ? (value as Fields)[key] : undefined);

/** A copy with a value at a path. */
export function withValue(into: unknown, [key, ...rest]: string[], value: unknown): unknown {
  if (key === undefined) return value;
  const inner = withValue(own(into, key), rest, value);
  return Array.isArray(into) ? into.map((item: unknown, i) => (String(i) === key ? inner : item)) : { ...(isFields(into) && into), [key]: inner };
}

export function resolve(value: unknown, scope: Scope): unknown {
  if (!isFields(value)) return value;
  if (typeof value.call === "string") {
    const args = Object.entries(isFields(value.args) ? value.args : {}).map(([name, arg]) => [name, resolve(arg, scope)]);
    return call(value.call, Object.fromEntries(args) as Fields, scope);
  }
  return typeof value.path === "string" ? keysOf(value.path, scope).reduce(own, scope.data) : value;
}

const within = (n: number, { min = -Infinity, max = Infinity }: Fields) => n >= Number(min) && n <= Number(max);

function digits({ decimals, grouping }: Fields): Intl.NumberFormatOptions {
  const places = decimals === undefined ? undefined : Number(decimals);
  return { minimumFractionDigits: places, maximumFractionDigits: places, useGrouping: grouping !== false };
}

const functions: Record<string, (args: Fields, scope: Scope) => unknown> = {
  required: ({ value }) => (Array.isArray(value) ? value.length > 0 : text(value) !== ""),
  regex: ({ value, pattern }) => new RegExp(text(pattern)).test(text(value)),
  length: (args) => within(text(args.value).length, args),
  numeric: (args) => text(args.value) !== "" && within(Number(args.value), args),
  email: ({ value }) => /^[^\s@]+@[^\s@.]+\.[^\s@]+$/.test(text(value)),
  and: ({ values }, scope) => (values as unknown[]).every((value) => resolve(value, scope)),
  or: ({ values }, scope) => (values as unknown[]).some((value) => resolve(value, scope)),
  not: ({ value }) => !value,
  formatString: ({ value }, scope) => interpolate(text(value), scope),
  formatNumber: (args) => Number(args.value).toLocaleString(undefined, digits(args)),
  formatCurrency: (args) => Number(args.value).toLocaleString(undefined, { ...digits(args), style: "currency", currency: text(args.currency) }),
  formatDate: ({ value, format }) => formatDate(value, text(format)),
  pluralize: (args) => (Number(args.value) === 0 && args.zero) || (args[new Intl.PluralRules().select(Number(args.value))] ?? args.other),
};

/** A function with bad arguments gives nothing, and leaves the rest of the surface standing. */
function call(name: string, args: Fields, scope: Scope): unknown {
  try {
    return Object.hasOwn(functions, name) ? functions[name]?.(args, scope) : undefined;
  } catch {
    return undefined;
  }
}

/** Fills in each ${path} and ${function(name: argument)}. */
function interpolate(template: string, scope: Scope): string {
  let at = 0;
  const take = (pattern: RegExp) => {
    pattern.lastIndex = at;
    const match = pattern.exec(template);
    if (match) at = pattern.lastIndex;
    return match;
  };
  const expression = (): unknown => {
    if (take(/\s*\$\{/y)) {
      const inner = expression();
      take(/\s*\}/y);
      return inner;
    }
    const quoted = take(/\s*(?:'([^']*)'|"([^"]*)")/y);
    if (quoted) return quoted[1] ?? quoted[2];
    const word = take(/\s*([^\s(),}]*)/y)?.[1] ?? "";
    if (!take(/\(/y)) return /^(-?\d+(\.\d+)?|true|false)$/.test(word) ? JSON.parse(word) : resolve({ path: word }, scope);
    const args: Fields = {};
    for (let name; (name = take(/[\s,]*(\w+)\s*:/y)?.[1]); ) args[name] = expression();
    take(/\s*\)/y);
    return word === "formatString" ? undefined : call(word, args, scope); // data must not become a template, which could repeat without end
  };
  let result = "";
  while (at < template.length) result += take(/\\\$\{/y) ? "${" : template.startsWith("${", at) ? text(expression()) : (take(/[^][^$\\]*/y)?.[0] ?? "");
  return result;
}

/** Writes a date in the part of Unicode TR35 that the catalog documents. */
function formatDate(value: unknown, pattern: string): string {
  // A date with no time is that day here, not in UTC.
  const date = new Date(typeof value === "number" ? value : text(value).replace(/^\d{4}-\d\d-\d\d$/, "$&T00:00"));
  if (isNaN(date.getTime())) return text(value);
  const numbers: Record<string, number> = {
    y: date.getFullYear(), M: date.getMonth() + 1, d: date.getDate(), H: date.getHours(), h: date.getHours() % 12 || 12, m: date.getMinutes(), s: date.getSeconds(),
  };
  return pattern.replace(/'([^']*)'|([yMdEHhmsa])\2*/g, (token, quoted?: string, letter = "") => {
    const width = token.length > 3 ? "long" : "short";
    if (quoted !== undefined) return quoted;
    if (letter === "a") return date.getHours() < 12 ? "AM" : "PM";
    if (letter === "E") return date.toLocaleString(undefined, { weekday: width });
    if (letter === "M" && token.length > 2) return date.toLocaleString(undefined, { month: width });
    return String(numbers[letter as string]).padStart(token.length, "0").slice(token === "yy" ? -2 : 0);
  });
}
