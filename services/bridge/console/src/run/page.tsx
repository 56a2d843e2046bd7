import { useState } from "preact/hooks";

import { runs, useRight } from "../api";
import { count, principal } from "../format";
import { RunKind } from "../gen/stipend/v1/graph_pb";
import { Right } from "../gen/stipend/v1/key_pb";
import type { Run } from "../gen/stipend/v1/run_pb";
import { type Route, setParam, useAction, useQuery } from "../hooks";
import { Markdown } from "../markdown";
import { titleOf, took } from "../pages/runs";
import { Surface } from "../surface/surface";
import { Badge, Card, Copy, Dialog, Empty, Loaded, Meter, Money, Notice, Page, RunLink, Stat, When } from "../ui";
import { Activity, NodeCard } from "./activity";
import { ApprovalCard, PauseCard, TopUpForm } from "./asks";
import { type Budget, type Feed, useFeed } from "./feed";
import { GraphCard } from "./graph";
import { Ledger } from "./ledger";
import { Trace } from "./trace";

const BudgetCard = ({ budget }: { budget: Budget }) => (
  <section class="card budget" aria-label="Budget">
    <dl class="stats">
      <Stat label="Spent" swatch="spent"><Money amount={budget.spent} /></Stat>
      <Stat label="Unconfirmed" swatch="unconfirmed"><Money amount={budget.unconfirmed} /></Stat>
      <Stat label="Held" swatch="held"><Money amount={budget.held} /></Stat>
      <Stat label="Reserve" swatch="reserve"><Money amount={budget.reserve} /></Stat>
      <Stat label="Remaining"><Money amount={budget.remaining} /></Stat>
      <Stat label="Ceiling"><Money amount={budget.ceiling} /></Stat>
    </dl>
    <Meter {...budget} />
  </section>
);

/** The answer once there is one, and until then the newest reply as it arrives. */
function AnswerCard({ run, feed }: { run: Run; feed: Feed }) {
  if (run.surface) return <Card title="Answer"><Surface runId={run.id} surface={run.surface} /></Card>;
  if (run.ended) {
    return (
      <Card title={run.partial && run.answer ? "Partial answer" : "Answer"} aside={run.answer && <Copy text={run.answer} />}>
        {run.answer ? <Markdown text={run.answer} /> : <Empty title="There is no answer" />}
      </Card>
    );
  }
  const replies = [...feed.entries.values()].filter((entry) => entry.tool === undefined);
  const newest = replies.find((entry) => entry.open) ?? replies.at(-1);
  const final = newest && feed.nodes.get(newest.nodeId)?.skill === "answer" && !newest.nodeId.includes("/");
  return (
    <Card title={newest && !final ? `From ${newest.nodeId}` : "Answer"}>
      {newest ? <Markdown text={newest.text} streaming={newest.open} /> : <Empty title="No reply yet" />}
    </Card>
  );
}

function Overview({ run, feed, route }: { run: Run; feed: Feed; route: Route }) {
  const selected = route.params.get("node") ?? "";
  return (
    <>
      <GraphCard feed={feed} selected={selected} select={(id) => setParam("node", id === selected ? "" : id)} />
      <div class="side-by-side">
        <AnswerCard run={run} feed={feed} />
        <NodeCard key={selected} id={selected} feed={feed} onClose={() => setParam("node", "")} />
      </div>
      {run.prompt.trim() !== titleOf(run) && run.prompt && <Card title="Prompt"><pre tabIndex={0}>{run.prompt.slice(0, 100_000)}</pre></Card>}
    </>
  );
}

function About({ run, state }: { run: Run; state: string }) {
  const origins = { "Sub-run of": run.parent?.runId, "Fork of": run.forkedFrom?.runId, Follows: run.action?.runId || run.continues };
  return (
    <div class="row meta">
      <span role="status" aria-label="State"><Badge state={state} /></span>
      {run.simulated && <Badge state="simulated" />}
      <span>{principal(run.principal)}</span>
      <When time={run.started} />
      <span>{took(run)}</span>
      <span>{count(run.ledger?.tokens ?? 0)} tokens</span>
      <span class="mono">{run.id}</span>
      {Object.entries(origins).map(([how, id]) => id && <span key={how}>{how} <RunLink id={id} /></span>)}
    </div>
  );
}

function Actions({ runId, budget }: { runId: string; budget: Budget }) {
  const [toppingUp, setToppingUp] = useState(false);
  const { busy, error, act } = useAction();
  const cancel = () => confirm("Cancel this run? Calls in flight are still charged.") && act(() => runs.cancelRun({ runId }));
  return (
    <>
      <Notice tone="danger">{error}</Notice>
      {useRight(Right.APPROVE) && <button onClick={() => setToppingUp(true)}>Raise ceiling</button>}
      {useRight(Right.RUN) && <button disabled={busy} onClick={cancel}>Cancel run</button>}
      {toppingUp && (
        <Dialog title="Raise the ceiling" onClose={() => setToppingUp(false)}>
          <TopUpForm runId={runId} budget={budget} onDone={() => setToppingUp(false)} />
        </Dialog>
      )}
    </>
  );
}

export function RunPage({ id, route }: { id: string; route: Route }) {
  const { feed, lost } = useFeed(id);
  const { state, ended } = feed;
  const got = useQuery((signal) => runs.getRun({ runId: id }, { signal }), [id], ended ? 0 : 1500);
  return (
    <Loaded query={got}>
      {({ run }) => {
        if (!run || !state) return <div class="empty loading" role="status">{lost ? "The run's feed cannot be reached. Trying again…" : "Loading…"}</div>;
        const tabs = run.kind === RunKind.EXTERNAL ? ["ledger", "trace"] : ["overview", "activity", "trace", "ledger"];
        const tab = tabs.find((name) => name === route.path[2]) ?? tabs[0];
        return (
          <Page title={titleOf(run)} about={<About run={run} state={state.run.state} />} actions={!ended && <Actions runId={id} budget={state.budget} />}>
            <Notice tone="warning">{lost && "The live feed has broken off. Reconnecting…"}</Notice>
            <Notice tone={state.run.state === "failed" ? "danger" : "warning"}>{state.run.reason && <p class="reason">{state.run.reason}</p>}</Notice>
            {state.approvals.slice(0, 20).map((approval) => <ApprovalCard key={approval.id} approval={approval} />)}
            <Notice tone="warning">{state.approvals.length > 20 && `${count(state.approvals.length - 20)} more approvals follow these.`}</Notice>
            {state.run.pause && <PauseCard runId={id} budget={state.budget} pause={state.run.pause} />}
            <BudgetCard budget={state.budget} />
            <nav class="tabs" aria-label="Run">
              {tabs.map((name) => <a key={name} href={`#/runs/${id}/${name}`} aria-current={name === tab ? "page" : undefined}>{name}</a>)}
            </nav>
            {tab === "overview" && <Overview run={run} feed={feed} route={route} />}
            {tab === "activity" && <Activity feed={feed} />}
            {tab === "trace" && <Trace runId={id} live={!ended} />}
            {tab === "ledger" && <Ledger run={run} />}
          </Page>
        );
      }}
    </Loaded>
  );
}
