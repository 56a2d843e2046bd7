// Renders an A2UI surface that the server has validated: a finite tree, of the catalog's components.
import type { JsonObject } from "@bufbuild/protobuf";
import { type ComponentChildren, h } from "preact";
import { useMemo, useState } from "preact/hooks";

import { runs } from "../api";
import type { Surface as Validated } from "../gen/stipend/v1/surface_pb";
import { useAction } from "../hooks";
import { Notice } from "../ui";
import { components, type Part } from "./components";
import { type Fields, isFields, keysOf, own, resolve, text, withValue } from "./values";

const find = (surface: Validated, kind: string, field: string) => own(surface.messages.find((message) => kind in message)?.[kind], field);

export function Surface({ runId, surface }: { runId: string; surface: Validated }) {
  const byId = useMemo(() => new Map((find(surface, "updateComponents", "components") as Fields[]).map((props) => [props.id, props])), [surface]);
  const [data, setData] = useState(() => (find(surface, "updateDataModel", "value") ?? {}) as Fields);
  const { busy, error, act } = useAction();

  function render(id: unknown, item: string[]): ComponentChildren {
    const props = byId.get(id);
    const component = components[text(props?.component)];
    if (!props || !component) return null;
    const scope = { data, item };
    const get = (value: unknown) => resolve(value, scope);
    const part: Part = {
      props, get, busy,
      fault: text(((props.checks ?? []) as Fields[]).find(({ condition }) => !get(condition))?.message),
      child: (child) => render(child, item),
      list() {
        const { children } = props;
        if (!isFields(children)) return (children as unknown[]).map((child) => render(child, item));
        const items = get(children);
        return Array.isArray(items) ? items.map((_, i) => render(children.componentId, [...keysOf(text(children.path), scope), String(i)])) : [];
      },
      set(value) {
        const path = own(props.value, "path");
        if (typeof path === "string") setData((old) => withValue(old, keysOf(path, scope), value) as Fields);
      },
      act(action) {
        const event = own(action, "event");
        if (!isFields(event)) {
          const url = text(own(own(own(action, "functionCall"), "args"), "url"));
          if (/^https?:\/\//i.test(url) && confirm(`Open ${url}?`)) open(url, "_blank", "noopener,noreferrer");
          return;
        }
        const context = Object.fromEntries(Object.entries(event.context ?? {}).map(([name, value]) => [name, get(value) ?? null])) as JsonObject;
        act(async () => {
          const { run } = await runs.sendAction({ runId, name: text(event.name), sourceComponentId: text(id), context });
          location.hash = `#/runs/${run?.id}`;
        });
      },
    };
    const element = h(component, { ...part, key: text(id) + item.join() });
    const label = text(get(own(props.accessibility, "label")));
    if (!props.weight && !label) return element;
    return <div role={label ? "group" : undefined} aria-label={label} style={{ flex: text(props.weight) }}>{element}</div>;
  }

  return (
    <div class="surface stack">
      {render("root", [])}
      <Notice tone="danger">{error}</Notice>
      {surface.dropped.length > 0 && (
        <details>
          <summary>The validator dropped {surface.dropped.length} {surface.dropped.length === 1 ? "part" : "parts"} of this surface</summary>
          <ul>{surface.dropped.map(({ componentId, field, reason }) => <li><code>{componentId} {field}</code> {reason}</li>)}</ul>
        </details>
      )}
    </div>
  );
}
