import { indent } from "../format";
import { Markdown } from "../markdown";
import { Badge, Card, Empty, Facts, Money, Notice, useSome } from "../ui";
import type { Entry, Feed } from "./feed";

function Said({ entry, feed }: { entry: Entry; feed: Feed }) {
  if (entry.tool === undefined) return <Markdown text={entry.text} streaming={entry.open} />;
  // A call that never began has no result once its node has ended.
  const node = feed.nodes.get(entry.nodeId)?.state ?? "";
  return (
    <details class="tool">
      <summary><code>{entry.tool}</code><span class="mono">{entry.text.slice(0, 200)}</span><Badge state={entry.result?.state ?? node} /></summary>
      <pre tabIndex={0}>{indent(entry.text)}</pre>
      {entry.result && <pre tabIndex={0}>{entry.result.content}</pre>}
    </details>
  );
}

/** Everything that was said and called, in the order in which it began. */
export function Activity({ feed }: { feed: Feed }) {
  const [some, more] = useSome([...feed.entries.values()], 100);
  return (
    <Card flush>
      {some.length === 0 && <Empty title="Nothing has been said">Replies and tool calls show here as they arrive.</Empty>}
      <ol class="activity">{some.map((entry) => <li key={entry.id}><strong>{entry.nodeId}</strong><Said entry={entry} feed={feed} /></li>)}</ol>
      {more}
    </Card>
  );
}

export function NodeCard({ id, feed, onClose }: { id: string; feed: Feed; onClose: () => void }) {
  const node = feed.nodes.get(id);
  const [some, more] = useSome([...feed.entries.values()].filter((entry) => entry.nodeId === id), 50);
  if (!node) return null;
  const asked = node.tier && node.requestedTier !== node.tier && node.requestedTier;
  return (
    <Card title={`Node ${id}`} aside={<button class="quiet" aria-label="Close" onClick={onClose}>✕</button>}>
      <div class="stack">
        <Facts
          of={{
            State: <Badge state={node.state} />, Skill: node.skill, Tool: node.tool, Tier: node.tier ?? node.requestedTier, "Asked for": asked, Model: node.model,
            Decision: node.decision, Why: node.reason !== node.error && node.reason, Cost: <Money amount={node.cost} exact />, After: node.after?.join(", "),
          }}
        />
        <Notice tone="warning">{node.error}</Notice>
        {some.map((entry) => <Said key={entry.id} entry={entry} feed={feed} />)}
        {more}
      </div>
    </Card>
  );
}
