import { count, word } from "../format";
import { RunState } from "../gen/stipend/v1/graph_pb";
import { type Charge, ChargeStatus, Decision, type Refusal } from "../gen/stipend/v1/ledger_pb";
import type { Run } from "../gen/stipend/v1/run_pb";
import { Badge, Card, type Column, Empty, Money, RunLink, Table } from "../ui";

const charges: Column<Charge>[] = [
  ["Node", (charge) => <div class="title"><span>{charge.nodeId || charge.id}</span><small>{charge.note}</small></div>, "wide"],
  ["For", (charge) => charge.model || charge.tool],
  ["Tier", ({ tier, requestedTier }) => (requestedTier && requestedTier !== tier ? `${requestedTier} → ${tier}` : tier)],
  ["Decision", (charge) => word(Decision, charge.decision)],
  ["Status", (charge) => <Badge state={charge.overrun ? "overrun" : word(ChargeStatus, charge.status)} />],
  ["In", (charge) => count(charge.inputTokens), "end"],
  ["Out", (charge) => count(charge.outputTokens), "end"],
  ["Held", (charge) => <Money amount={charge.held} exact />, "end"],
  ["Cost", (charge) => <strong><Money amount={charge.cost} exact /></strong>, "end"],
];

const refusals: Column<Refusal>[] = [
  ["Node", (refusal) => refusal.nodeId],
  ["Decision", (refusal) => <Badge state={word(Decision, refusal.decision)} />],
  ["Why", (refusal) => refusal.reason, "wide wrap"],
  ["Needed", (refusal) => <Money amount={refusal.needed} exact />, "end"],
];

export function Ledger({ run: { ledger, topUps, subRuns } }: { run: Run }) {
  return (
    <>
      <Card title="Charges" flush>{ledger?.charges.length ? <Table rows={ledger.charges} columns={charges} /> : <Empty title="Nothing has been charged" />}</Card>
      {ledger && ledger.refusals.length > 0 && <Card title="Refused and skipped" flush><Table rows={ledger.refusals} columns={refusals} /></Card>}
      {topUps.length > 0 && (
        <Card title="Top-ups" flush>
          <Table
            rows={topUps}
            columns={[["By", (up) => up.by, "wide"], ["From", (up) => <Money amount={up.previous} exact />, "end"], ["To", (up) => <Money amount={up.budget} exact />, "end"]]}
          />
        </Card>
      )}
      {subRuns.length > 0 && (
        <Card title="Sub-runs" flush>
          <Table
            rows={subRuns}
            columns={[["Node", (sub) => sub.nodeId, "wide"], ["Run", (sub) => <RunLink id={sub.runId} />], ["State", (sub) => <Badge state={word(RunState, sub.state)} />]]}
          />
        </Card>
      )}
    </>
  );
}
