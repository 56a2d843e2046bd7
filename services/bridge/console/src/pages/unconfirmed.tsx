import { useState } from "preact/hooks";

import { accounts, useRight, useSession } from "../api";
import { principal } from "../format";
import { Right } from "../gen/stipend/v1/key_pb";
import type { Charge } from "../gen/stipend/v1/ledger_pb";
import { type Route, useAction, useQuery } from "../hooks";
import { Card, type Column, Dialog, Empty, Facts, Field, Loaded, Money, Notice, Page, Table, When } from "../ui";
import { PrincipalFilter } from "./runs";

function Correct({ charge, onClose }: { charge: Charge; onClose: () => void }) {
  const { busy, error, submit } = useAction();
  const correct = submit((field) => accounts.correctCharge({ chargeId: charge.id, cost: field("cost"), reason: field("reason") }).then(onClose));
  return (
    <Dialog title="Correct a charge" onClose={onClose}>
      <form class="stack" onSubmit={correct}>
        <Facts of={{ Charge: charge.id, Model: charge.model, "Provider's request": charge.providerRequestId, Held: <Money amount={charge.cost} exact /> }} />
        <Field label={`Really billed (${useSession().currency})`} hint="0 if nothing was."><input name="cost" required autofocus inputMode="decimal" /></Field>
        <Field label="Reason" hint="It is kept in the journal, with your key's id."><input name="reason" required /></Field>
        <Notice tone="danger">{error}</Notice>
        <div class="row"><button class="primary" disabled={busy}>Correct charge</button></div>
      </form>
    </Dialog>
  );
}

export function UnconfirmedPage({ route }: { route: Route }) {
  const under = route.params.get("principal") ?? "";
  const listed = useQuery((signal) => accounts.listUnconfirmed({ principal: under, pageSize: 1000 }, { signal }), [under], 10_000);
  const [chosen, choose] = useState<Charge>();
  const admin = useRight(Right.ADMIN);
  const columns: Column<Charge>[] = [
    ["Charge", ({ id, note }) => <a class="title" href={`#/runs/${id.split(".")[0]}/ledger`}><span>{note}</span><small class="mono">{id}</small></a>, "wide"],
    ["Principal", (charge) => principal(charge.principal)],
    ["For", (charge) => charge.model || charge.tool],
    ["Sent", (charge) => <When time={charge.time} />, "end"],
    ["Counted", (charge) => <Money amount={charge.cost} />, "end"],
    ["", (charge) => admin && <button onClick={() => choose(charge)}>Correct</button>, "end"],
  ];
  return (
    <Page title="Unconfirmed charges" about="These calls were sent, and their outcome is unknown. Each counts at its whole hold until it is corrected.">
      <div class="row"><PrincipalFilter route={route} /></div>
      <Loaded query={listed}>
        {({ charges, nextPageToken }) => (
          <>
            <Notice tone="warning">{nextPageToken && "These are the oldest 1,000. Name a principal to see others."}</Notice>
            <Card flush>
              {charges.length > 0 ? <Table rows={charges} columns={columns} rowKey={({ id }) => id} /> : <Empty title="Nothing is in doubt">Every call has a known cost.</Empty>}
            </Card>
          </>
        )}
      </Loaded>
      {chosen && <Correct charge={chosen} onClose={() => { choose(undefined); listed.reload(); }} />}
    </Page>
  );
}
