import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { useState } from "preact/hooks";

import { traces } from "../api";
import { duration, word } from "../format";
import { type GetTraceResponse, type Span, SpanRole } from "../gen/stipend/v1/trace_pb";
import { useQuery } from "../hooks";
import { Card, Copy, Facts, Loaded, Money, Notice, useSome } from "../ui";

const at = (time?: Timestamp) => (time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : Date.now());

const sorted = (attributes: Record<string, string>) => Object.fromEntries(Object.entries(attributes).sort());

function Row({ span, start, length }: { span: Span; start: number; length: number }) {
  const [open, setOpen] = useState(false);
  const took = Math.max(0, at(span.end) - at(span.start));
  const percent = (millis: number) => `${(100 * millis) / length}%`;
  return (
    <li>
      <button aria-expanded={open} onClick={() => setOpen(!open)}>
        <span class="name" style={{ paddingLeft: `${14 * span.depth}px` }}>{span.name}</span>
        <span class="track">
          <i class={span.error ? "failed" : `of-${word(SpanRole, span.role)}`} style={{ left: percent(at(span.start) - start), width: percent(took) }} />
        </span>
        <small class="number">{span.end ? duration(took) : "open"}</small>
        <span class={span.cost ? "" : "about"}>{Number(span.subtotal) > 0 && <Money amount={span.subtotal} />}{span.unconfirmed && "?"}</span>
      </button>
      {open && (
        <div class="padded">
          <Facts of={sorted(span.attributes)} />
          <div class="stack tight">
            <Notice tone="warning">{span.error}</Notice>
            {span.events.map((event) => <><strong>{event.name}</strong><Facts of={sorted(event.attributes)} /></>)}
          </div>
        </div>
      )}
    </li>
  );
}

function Waterfall({ trace: { spans, traceId } }: { trace: GetTraceResponse }) {
  const [some, more] = useSome(spans, 300);
  const start = at(spans[0]?.start);
  const length = spans.reduce((most, span) => Math.max(most, at(span.end) - start), 1);
  return (
    <Card title="Trace" flush aside={<div class="row"><small class="mono">{traceId}</small><Copy text={traceId} /></div>}>
      <ol class="waterfall">{some.map((span) => <Row key={span.spanId} span={span} start={start} length={length} />)}</ol>
      {more}
    </Card>
  );
}

export function Trace({ runId, live }: { runId: string; live: boolean }) {
  const trace = useQuery((signal) => traces.getTrace({ runId }, { signal }), [runId], live ? 1000 : 0);
  return <Loaded query={trace}>{(data) => <Waterfall trace={data} />}</Loaded>;
}
