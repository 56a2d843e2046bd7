import { useState } from "preact/hooks";

import { runs, useRight } from "../api";
import { duration, ms, principal, word } from "../format";
import { RunKind, RunState } from "../gen/stipend/v1/graph_pb";
import { Right } from "../gen/stipend/v1/key_pb";
import type { Run } from "../gen/stipend/v1/run_pb";
import { type Route, setParam, useQuery } from "../hooks";
import { Badge, Card, Choice, type Column, Empty, Loaded, Meter, Money, Page, Table, When } from "../ui";

const states = { "": "All", running: "Running", waiting: "Waiting", completed: "Completed", exhausted: "Exhausted", failed: "Failed", canceled: "Canceled" };

export function titleOf(run: Run): string {
  if (run.kind === RunKind.EXTERNAL) return run.jobKey ? `Job ${run.jobKey}` : "A direct call";
  return run.prompt.trim().split("\n")[0]?.slice(0, 200) || (run.parent ? `Sub-run of node ${run.parent.nodeId}` : run.jobKey && !run.jobKey.startsWith("agui-") ? `Graph ${run.jobKey}` : "A given graph");
}

export const took = (run: Run) => duration(Math.max(0, (ms(run.ended) ?? Date.now()) - (ms(run.started) ?? 0)));

/** The filter that every list has. */
export const PrincipalFilter = ({ route }: { route: Route }) => (
  <input
    type="search" aria-label="Principal" placeholder="Principal, such as acme/research" defaultValue={route.params.get("principal") ?? ""}
    onChange={(event) => setParam("principal", event.currentTarget.value.trim())}
  />
);

const columns: Column<Run>[] = [
  ["Run", (run) => <a class="title" href={`#/runs/${run.id}`}><span>{titleOf(run)}</span><small class="mono">{run.id}</small></a>, "wide"],
  ["State", (run) => <Badge state={word(RunState, run.state)} />],
  ["Principal", (run) => principal(run.principal)],
  ["Spent", ({ ledger }) => ledger && (
    <div class="usage">
      <span><Money amount={ledger.spent} /> <small>of <Money amount={ledger.budget} /></small></span>
      <Meter ceiling={ledger.budget} spent={ledger.spent} unconfirmed={ledger.unconfirmed} held={ledger.held} />
    </div>
  )],
  ["Calls", (run) => run.ledger?.attempts, "end"],
  ["Took", took, "end"],
  ["Started", (run) => <When time={run.started} />, "end"],
];

function List({ state, under }: { state: string; under: string }) {
  const [tokens, setTokens] = useState<string[]>([]);
  const request = { state: RunState[state.toUpperCase() as keyof typeof RunState], principal: under, pageToken: tokens.at(-1) };
  const listed = useQuery((signal) => runs.listRuns(request, { signal }), [tokens], 2000);
  return (
    <Loaded query={listed}>
      {({ runs, nextPageToken }) => (
        <>
          <Card flush>
            {runs.length > 0 ? <Table rows={runs} columns={columns} rowKey={(run) => run.id} />
              : state || under ? <Empty title="No run matches">Try another state or principal.</Empty>
              : <Empty title="No runs yet">Start one here, or with <code>stipend run --budget 0.02 "your question"</code>.</Empty>}
          </Card>
          {(tokens.length > 0 || nextPageToken) && (
            <div class="row">
              <button disabled={tokens.length === 0} onClick={() => setTokens(tokens.slice(0, -1))}>Newer</button>
              <button disabled={!nextPageToken} onClick={() => setTokens([...tokens, nextPageToken])}>Older</button>
            </div>
          )}
        </>
      )}
    </Loaded>
  );
}

export function RunsPage({ route }: { route: Route }) {
  const state = route.params.get("state") ?? "";
  const under = route.params.get("principal") ?? "";
  return (
    <Page title="Runs" actions={useRight(Right.RUN) && <a class="button primary" href="#/new">New run</a>}>
      <div class="row">
        <Choice label="State" value={state} options={states} onChange={(value) => setParam("state", value)} />
        <PrincipalFilter route={route} />
      </div>
      <List key={`${state} ${under}`} state={state} under={under} />
    </Page>
  );
}
