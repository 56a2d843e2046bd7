import { accounts } from "../api";
import { word } from "../format";
import type { Account, Account_Window } from "../gen/stipend/v1/account_pb";
import { Period } from "../gen/stipend/v1/ledger_pb";
import { useQuery } from "../hooks";
import { Card, type Column, Empty, Loaded, Meter, Money, Notice, Table, When } from "../ui";

interface Cap {
  account: Account;
  window: Account_Window;
}

/** The share of a cap that is gone. One of zero is full. */
const pressure = ({ window }: Cap) => (Number(window.cap) ? 1 - Number(window.remaining) / Number(window.cap) : 1);

const columns: Column<Cap>[] = [
  ["Account", ({ account }) => account.principal, "wide"],
  ["Period", ({ window }) => word(Period, window.period)],
  ["Spent", ({ window }) => (
    <div class="usage long">
      <span><Money amount={window.spent} /> <small>of <Money amount={window.cap} /></small></span>
      <Meter ceiling={window.cap} spent={window.spent} unconfirmed={window.unconfirmed} held={window.held} />
    </div>
  )],
  ["Used", (cap) => `${Math.floor(100 * pressure(cap))}%`, "end"],
  ["Left", ({ window }) => <Money amount={window.remaining} />, "end"],
  ["Resets", ({ window }) => (window.resets ? <When time={window.resets} /> : "never"), "end"],
];

async function listAccounts(principal: string, signal: AbortSignal): Promise<Account[]> {
  const all: Account[] = [];
  let pageToken = "";
  do {
    const page = await accounts.listAccounts({ principal, pageSize: 1000, pageToken }, { signal });
    all.push(...page.accounts);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return all;
}

/** Every cap in force, the fullest first. */
export function Caps({ under }: { under: string }) {
  const listed = useQuery((signal) => listAccounts(under, signal), [under], 15_000);
  return (
    <Loaded query={listed}>
      {(all) => {
        const caps = all.flatMap((account) => account.windows.filter(({ cap }) => cap).map((window) => ({ account, window })));
        return (
          <>
            {all.flatMap(({ principal, suspended }) => suspended.map(({ model, chargeId }) => (
              <Notice tone="danger">{model} is suspended for {principal}: charge {chargeId} was above its hold.</Notice>
            )))}
            <Card title="Caps" flush>
              {caps.length > 0 ? <Table rows={caps.sort((a, b) => pressure(b) - pressure(a))} columns={columns} />
                : <Empty title="No cap is in use">An account shows here once it has a cap and has held money.</Empty>}
            </Card>
          </>
        );
      }}
    </Loaded>
  );
}
