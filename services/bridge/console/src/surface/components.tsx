// How each component of the catalog looks.
import { type ComponentChildren, h } from "preact";
import { useState } from "preact/hooks";

import { Chart } from "../chart";
import { Link, Markdown } from "../markdown";
import type { Plot } from "../plot";
import { Choice, type Column, Dialog, Field, Notice, Table } from "../ui";
import { type Fields, own, text } from "./values";

/** One component in its place. */
export interface Part {
  /** The properties as they were written. */
  props: Fields;
  /** A value, with its binding or function worked out. */
  get: (value: unknown) => unknown;
  /** Writes the input's value. */
  set: (value: unknown) => void;
  child: (id: unknown) => ComponentChildren;
  /** The list or template of the children property. */
  list: () => ComponentChildren[];
  act: (action: unknown) => void;
  /** The message of the first check that fails. */
  fault: string;
  busy: boolean;
}

const say = (part: Part, name: string) => text(part.get(part.props[name]));

function records(part: Part, name: string): Fields[] {
  const value = part.get(part.props[name]);
  return Array.isArray(value) ? (value as Fields[]) : [];
}

const titled = (part: Part, content: ComponentChildren) => <div class="stack tight">{say(part, "title") && <h3>{say(part, "title")}</h3>}{content}</div>;

const flex = (part: Part, direction: string) => (
  <div class={`${direction} justify-${say(part, "justify")} align-${say(part, "align")}`}>{part.list()}</div>
);

const media = (kind: string) => (part: Part) => <Link to={say(part, "url")}>{say(part, "description") || `Open the ${kind}`}</Link>;

const input = (part: Part, control: ComponentChildren) => <Field label={say(part, "label")} hint={part.fault}>{control}</Field>;

const glyphs = new Map(Object.entries({
  add: "+", arrowBack: "←", arrowForward: "→", check: "✓", close: "✕", download: "↓", edit: "✎", error: "⊘", favorite: "♥", favoriteOff: "♡", help: "?", home: "⌂",
  info: "ⓘ", mail: "✉", menu: "☰", moreHoriz: "⋯", moreVert: "⋮", play: "▶", refresh: "↻", settings: "⚙", star: "★", starOff: "☆", stop: "■", upload: "↑", warning: "⚠",
}));

export const components: Record<string, (part: Part) => ComponentChildren> = {
  Text(part) {
    const variant = say(part, "variant");
    return <div class={`text-${variant}`} role={/^h\d/.test(variant) ? "heading" : undefined} aria-level={3}><Markdown text={say(part, "text")} /></div>;
  },
  Image: media("picture"),
  Video: media("video"),
  AudioPlayer: media("recording"),
  Icon(part) {
    const path = own(part.get(part.props.name), "svgPath");
    if (path) return <svg class="icon" viewBox="0 0 24 24"><path d={text(path)} /></svg>;
    return <span role="img" aria-label={say(part, "name")}>{glyphs.get(say(part, "name")) ?? "•"}</span>;
  },
  Row: (part) => flex(part, "across"),
  Column: (part) => flex(part, "stack"),
  List(part) {
    const tag = { ordered: "ol", unordered: "ul" }[say(part, "listStyle")];
    return tag ? h(tag, null, part.list().map((item) => <li>{item}</li>)) : flex(part, say(part, "direction") === "horizontal" ? "across" : "stack");
  },
  Card: (part) => <div class="card">{part.child(part.props.child)}</div>,
  Tabs(part) {
    const [shown, show] = useState("0");
    const tabs = records(part, "tabs");
    const options = Object.fromEntries(tabs.map((tab, i) => [i, text(part.get(tab.title))]));
    return <div class="stack"><Choice label="Tabs" value={shown} options={options} onChange={show} />{part.child(tabs[Number(shown)]?.child)}</div>;
  },
  Modal(part) {
    const [open, setOpen] = useState(false);
    const opens = (event: Event) => {
      event.stopPropagation(); // a button that opens a dialog starts no run
      setOpen(true);
    };
    return (
      <>
        <div onClickCapture={opens}>{part.child(part.props.trigger)}</div>
        {open && <Dialog onClose={() => setOpen(false)}>{part.child(part.props.content)}</Dialog>}
      </>
    );
  },
  Divider: (part) => <hr class={say(part, "axis")} />,
  Button: (part) => (
    <button class={{ primary: "primary", borderless: "quiet" }[say(part, "variant")]} disabled={part.busy || part.fault !== ""} title={part.fault} onClick={() => part.act(part.props.action)}>
      {part.child(part.props.child)}
    </button>
  ),
  TextField(part) {
    const variant = say(part, "variant");
    const onInput = (event: Event) => {
      const { value } = event.currentTarget as HTMLInputElement;
      part.set(variant === "number" && value !== "" ? Number(value) : value);
    };
    const common = { defaultValue: say(part, "value"), onInput, autocomplete: "off" };
    if (variant === "longText") return input(part, <textarea rows={4} {...common} />);
    return input(part, h("input", { ...common, type: { number: "number", obscured: "password" }[variant] ?? "text", step: "any", pattern: part.props.validationRegexp }));
  },
  CheckBox: (part) => (
    <label class="check">
      <input type="checkbox" checked={part.get(part.props.value) === true} onChange={(event) => part.set(event.currentTarget.checked)} />
      {say(part, "label")}<small>{part.fault}</small>
    </label>
  ),
  ChoicePicker(part) {
    const chosen: unknown[] = records(part, "value");
    const many = say(part, "variant") === "multipleSelection";
    const pick = (value: unknown) => part.set(!many ? [value] : chosen.includes(value) ? chosen.filter((other) => other !== value) : [...chosen, value]);
    return (
      <div class="field" role="group" aria-label={say(part, "label")}>
        <span>{say(part, "label")}</span>
        <div class="choice">
          {records(part, "options").map(({ label, value }) => <button aria-pressed={chosen.includes(value)} onClick={() => pick(value)}>{text(part.get(label))}</button>)}
        </div>
        <small>{part.fault}</small>
      </div>
    );
  },
  Slider(part) {
    const [min, max] = [Number(part.props.min ?? 0), Number(part.props.max)];
    const slider = <input type="range" min={min} max={max} step={max - min > 1 ? 1 : 0.01} value={say(part, "value")} onInput={(event) => part.set(event.currentTarget.valueAsNumber)} />;
    return input(part, <div class="row">{slider}{say(part, "value")}</div>);
  },
  DateTimeInput(part) {
    const { enableDate, enableTime } = part.props;
    const type = enableTime ? (enableDate ? "datetime-local" : "time") : "date";
    const local = (name: string) => say(part, name).slice(0, type === "date" ? 10 : 16);
    const onInput = (event: Event) => part.set((event.currentTarget as HTMLInputElement).value);
    return input(part, h("input", { type, defaultValue: local("value"), min: local("min"), max: local("max"), onInput }));
  },

  Table(part) {
    const columns = records(part, "columns").map(({ key, label, align }): Column<Fields> => [text(part.get(label)), (row) => text(own(row, text(key))), `wrap ${text(align)}`]);
    return titled(part, <Table rows={records(part, "rows")} columns={columns} />);
  },
  Chart(part) {
    const rows = records(part, "rows");
    const figure = (value: unknown) => (text(value) === "" || isNaN(Number(value)) ? null : Number(value));
    const series = records(part, "series").map(({ key, label }) => ({ label: text(part.get(label ?? key)), values: rows.map((row) => figure(own(row, text(key)))) }));
    const plot = { variant: (say(part, "variant") || "bar") as Plot["variant"], labels: rows.map((row) => text(own(row, say(part, "x")))), series };
    return titled(part, <Chart label={say(part, "title") || "Chart"} plot={plot} />);
  },
  Stat: (part) => <dl class={`stat tone-${say(part, "tone")}`}><dt>{say(part, "label")}</dt><dd>{say(part, "value")}</dd><small>{say(part, "detail")}</small></dl>,
  Progress: (part) => input(part, <progress class={`tone-${say(part, "tone")}`} value={Number(say(part, "value")) || 0} max={Number(say(part, "max")) || 1} />),
  Timeline: (part) => titled(part, (
    <ol class="timeline">
      {records(part, "items").map((item) => <li><strong>{text(own(item, "title"))}</strong> <small>{text(own(item, "time"))}</small><p>{text(own(item, "detail"))}</p></li>)}
    </ol>
  )),
  Notice: (part) => <Notice tone={say(part, "tone") || "neutral"}>{titled(part, say(part, "text"))}</Notice>,
  Approval: (part) => titled(part, (
    <>
      {say(part, "details") && <pre>{say(part, "details")}</pre>}
      <div class="row">
        <button class="primary" disabled={part.busy} onClick={() => part.act(part.props.approve)}>Approve</button>
        <button disabled={part.busy} onClick={() => part.act(part.props.reject)}>Reject</button>
      </div>
    </>
  )),
};
