import { useEffect, useRef, useState } from "preact/hooks";

import { count } from "../format";
import { Badge, Card, Empty, Money, toneOf, useSome } from "../ui";
import type { Feed, Node } from "./feed";
import type { Layout } from "./layout";

const box = { width: 172, height: 76 };
/** Past these, edges are a tangle and take seconds to lay out, so nodes are shown as tiles. */
const [mostNodes, mostEdges] = [80, 240];

interface Props {
  feed: Feed;
  selected: string;
  select: (id: string) => void;
}

/** The node that started the sub-run which a node is in. A tool call's id is its node's, a colon and a number. */
const above = (id: string) => id.replace(/(:\d+)?\/[^/]*$/, "");

function edgesOf({ nodes }: Feed): [string, string][] {
  return [...nodes].flatMap(([id, { after = id.includes("/") ? [above(id)] : [] }]) =>
    after.filter((from) => nodes.has(from)).map((from): [string, string] => [from, id]));
}

export const tierOf = (node: Node) => node.tier ?? node.requestedTier ?? node.model ?? "";

function Drawing({ feed, selected, select }: Props) {
  const [layout, setLayout] = useState<Layout>();
  const frame = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState(0);
  useEffect(() => {
    void import("./layout").then(({ arrange }) => setLayout(arrange([...feed.nodes.keys()], edgesOf(feed), box)));
  }, [feed, feed.shape]);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setRoom(entry?.contentRect.width ?? 0));
    observer.observe(frame.current!);
    return () => observer.disconnect();
  }, []);
  const { width = 0, height = 0, places = new Map<string, never>(), edges = [] } = layout ?? {};
  return (
    <div class="drawing" ref={frame}>
      <div style={{ width: `${width}px`, height: `${height}px`, zoom: Math.max(0.75, Math.min(1, (room - 1) / (width || 1))) }}>
        <svg width={width} height={height} aria-hidden="true">
          {edges.map(({ from, to, path }) => (
            <path key={`${from} ${to}`} d={path} class={feed.nodes.get(to)?.state === "running" ? "live" : [from, to].includes(selected) ? "near" : ""} />
          ))}
        </svg>
        {[...feed.nodes].map(([id, node]) => {
          const place = places.get(id);
          return place && (
            <button
              key={id} class={`node ${toneOf(node.state)} is-${node.state}`} aria-pressed={id === selected} onClick={() => select(id)} title={`${id}: ${node.state}`}
              style={{ left: `${place.x}px`, top: `${place.y}px`, width: `${box.width}px`, height: `${box.height}px` }}
            >
              <span><i class="dot" /><strong>{id}</strong></span>
              <span><small class="state">{node.state}</small><Money amount={node.cost} /></span>
              <span><code>{node.tool ?? (tierOf(node) || node.skill)}</code><em class={toneOf(node.decision ?? "")}>{node.decision}</em></span>
            </button>
          );
        })}
      </div>
    </div>
  );
}

/** The arrow keys move among tiles, which are one stop for the tab key. */
function moveFocus(event: KeyboardEvent) {
  const grid = event.currentTarget as HTMLElement;
  const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (step === undefined) return;
  event.preventDefault();
  const tiles = [...grid.children] as HTMLElement[];
  tiles[tiles.indexOf(event.target as HTMLElement) + step]?.focus();
}

function Tiles({ feed, selected, select }: Props) {
  const [sought, seek] = useState("");
  const [some, more] = useSome([...feed.nodes].filter(([id, node]) => `${id} ${node.state} ${tierOf(node)} ${node.decision ?? ""}`.includes(sought)), 2000);
  return (
    <div class="stack padded">
      <input type="search" aria-label="Find nodes" placeholder="Find by id, state, tier or decision" onInput={(event) => seek(event.currentTarget.value.trim())} />
      <div class="tiles" onKeyDown={moveFocus} onClick={(event) => select((event.target as HTMLElement).dataset.id ?? selected)}>
        {some.map(([id, { state }], i) => (
          <button key={id} data-id={id} class={`${toneOf(state)} is-${state}`} title={`${id}: ${state}`} aria-pressed={id === selected} tabIndex={i ? -1 : 0} />
        ))}
      </div>
      {some.length === 0 && <Empty title="No node matches" />}
      {more}
    </div>
  );
}

export function GraphCard(props: Props) {
  const { nodes, ended } = props.feed;
  const states = new Map<string, number>();
  for (const { state } of nodes.values()) states.set(state, (states.get(state) ?? 0) + 1);
  const tally = <div class="row tally">{[...states].sort().map(([state, n]) => <span key={state}>{count(n)} <Badge state={state} /></span>)}</div>;
  return (
    <Card title="Graph" aside={tally} flush>
      {nodes.size === 0 ? <Empty title={ended ? "No node was added" : "Planning…"} />
        : nodes.size > mostNodes || edgesOf(props.feed).length > mostEdges ? <Tiles {...props} /> : <Drawing {...props} />}
    </Card>
  );
}
