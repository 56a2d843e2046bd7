import { timestampFromDate } from "@bufbuild/protobuf/wkt";

import { spend, useSession } from "../api";
import { Chart } from "../chart";
import { count, money, principal } from "../format";
import { SpendDimension, type SpendRow } from "../gen/stipend/v1/spend_pb";
import { type Route, setParam, useQuery } from "../hooks";
import type { Plot } from "../plot";
import { Card, Choice, type Column, Empty, Loaded, Money, Notice, Page, Stat, Table } from "../ui";
import { Caps } from "./caps";
import { PrincipalFilter } from "./runs";

const ranges = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days" };
const groups = { principal: "Principal", project: "Project", tenant: "Tenant", model: "Model", tier: "Tier" };
const hourMs = 3_600_000;
const mostSeries = 7;

/** The starts of a range's hours or days, the last of which is under way. Days are UTC's, as caps' are by default. */
function periodsOf(range: string): { starts: number[]; hourly: boolean } {
  const hourly = range.endsWith("h");
  const [length, step] = [parseInt(range), hourly ? hourMs : 24 * hourMs];
  const last = Date.now() - (Date.now() % step);
  return { hourly, starts: Array.from({ length }, (_, i) => last - (length - 1 - i) * step) };
}

const nameOf = (row: SpendRow) => principal(row.principal) || row.model || row.tier || "none";

function plotOf(rows: SpendRow[], dearest: SpendRow[], range: string, currency: string): Plot {
  const { starts, hourly } = periodsOf(range);
  const names = dearest.slice(0, mostSeries).map(nameOf);
  const labels = dearest.length > mostSeries ? [...names, "all others"] : names;
  const series = labels.map((label) => ({ label, values: starts.map((): number | null => null) }));
  for (const row of rows) {
    const values = series.at(names.indexOf(nameOf(row)))?.values;
    const i = starts.indexOf(Number(row.periodStart?.seconds) * 1000);
    if (values && i >= 0) values[i] = (values[i] ?? 0) + Number(row.totals?.spent);
  }
  const label = new Intl.DateTimeFormat("en", hourly ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric", timeZone: "UTC" });
  return { variant: "bar", stacked: true, series, labels: starts.map((start) => label.format(start)), format: (value) => money(value, currency) };
}

const columns: Column<SpendRow>[] = [
  ["Calls", ({ totals }) => totals && count(totals.settledCharges + totals.unconfirmedCharges), "end"],
  ["Input tokens", ({ totals }) => totals && count(totals.inputTokens), "end"],
  ["Output tokens", ({ totals }) => totals && count(totals.outputTokens), "end"],
  ["Unconfirmed", ({ totals }) => totals && <Money amount={totals.unconfirmed} />, "end"],
  ["Spent", ({ totals }) => totals && <strong><Money amount={totals.spent} /></strong>, "end"],
];

const oneOf = <T extends object>(options: T, value: string | null, otherwise: keyof T) => (value && Object.hasOwn(options, value) ? (value as keyof T) : otherwise);

export function SpendPage({ route }: { route: Route }) {
  const { currency, simulated } = useSession();
  const range = oneOf(ranges, route.params.get("range"), "24h");
  const group = oneOf(groups, route.params.get("by"), "principal");
  const under = route.params.get("principal") ?? "";
  const report = useQuery(async (signal) => {
    const { starts, hourly } = periodsOf(range);
    const filter = { since: timestampFromDate(new Date(starts[0] ?? 0)), principal: under };
    const by = SpendDimension[group.toUpperCase() as keyof typeof SpendDimension];
    const [overTime, summed] = await Promise.all([
      spend.getSpend({ filter, groupBy: [hourly ? SpendDimension.HOUR : SpendDimension.DAY, by], limit: 100_000 }, { signal }),
      spend.getSpend({ filter, groupBy: [by] }, { signal }),
    ]);
    // Simulated money is never added to real money.
    const shown = (rows: SpendRow[]) => rows.filter((row) => row.simulated === simulated);
    const rows = shown(summed.rows);
    const total = simulated ? summed.simulatedTotal : summed.total;
    return { rows, total, heading: groups[group], omitted: overTime.omittedRows + summed.omittedRows, plot: plotOf(shown(overTime.rows), rows, range, currency) };
  }, [range, group, under], 15_000);
  return (
    <Page title="Spend" about={simulated && "These are the simulator's charges."}>
      <div class="row">
        <Choice label="Range" value={range} options={ranges} onChange={(value) => setParam("range", value)} />
        <Choice label="Group by" value={group} options={groups} onChange={(value) => setParam("by", value)} />
        <PrincipalFilter route={route} />
      </div>
      <Loaded query={report}>
        {({ rows, total, heading, omitted, plot }) => !total || rows.length === 0 ? <Card><Empty title="Nothing was spent">There is no charge in this range.</Empty></Card> : (
          <>
            <Notice tone="warning">{omitted > 0 && "There are too many rows to show all: narrow the range or the principal. The totals are whole."}</Notice>
            <Card>
              <dl class="stats">
                <Stat label="Spent"><Money amount={total.spent} /></Stat>
                <Stat label="Unconfirmed"><Money amount={total.unconfirmed} /></Stat>
                <Stat label="Calls">{count(total.settledCharges + total.unconfirmedCharges)}</Stat>
                <Stat label="Tokens">{count(total.inputTokens + total.outputTokens)}</Stat>
              </dl>
              <Chart label={`Spend over time, by ${heading.toLowerCase()}`} plot={plot} />
            </Card>
            <Card flush><Table rows={rows} columns={[[heading, nameOf, "wide"], ...columns]} /></Card>
          </>
        )}
      </Loaded>
      <Caps under={under} />
    </Page>
  );
}
