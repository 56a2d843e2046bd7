import { useState } from "preact/hooks";

import { keys, useSession } from "../api";
import { ms, word } from "../format";
import { type Key, Right } from "../gen/stipend/v1/key_pb";
import { useAction, useQuery } from "../hooks";
import { Badge, Card, type Column, Copy, Dialog, Empty, Field, Loaded, Notice, Page, Table, When } from "../ui";

const rights = new Map([
  [Right.RUN, "start and cancel runs, and call models"],
  [Right.READ, "see runs and spend"],
  [Right.APPROVE, "approve calls and top runs up"],
  [Right.ADMIN, "manage keys and caps"],
]);

const stateOf = (key: Key) => (key.revoked ? "revoked" : (ms(key.expires) ?? Infinity) <= Date.now() ? "expired" : "active");

function Create({ onClose }: { onClose: () => void }) {
  const session = useSession();
  const [secret, setSecret] = useState("");
  const { busy, error, submit } = useAction();
  const create = submit(async (field) => {
    const granted = session.rights.filter((right) => field(`right-${right}`));
    if (granted.length === 0) throw new Error("choose at least one right");
    const ttl = field("days") ? { seconds: BigInt(Number(field("days"))) * 86_400n } : undefined;
    setSecret((await keys.createKey({ name: field("name"), principal: field("principal"), rights: granted, ttl })).secret);
  });
  return (
    <Dialog title="New key" onClose={onClose}>
      {secret ? (
        <div class="stack">
          <p>Copy the key now. It is not shown again.</p>
          <div class="row secret"><code>{secret}</code><Copy text={secret} /></div>
        </div>
      ) : (
        <form class="stack" onSubmit={create}>
          <Field label="Name"><input name="name" autofocus placeholder="What it is for" /></Field>
          <div class="fields">
            <Field label="Principal"><input name="principal" placeholder={session.principal || "default"} /></Field>
            <Field label="Days until it expires"><input name="days" type="number" min={1} max={36_500} placeholder="Never" /></Field>
          </div>
          {session.rights.map((right) => (
            <label key={right} class="check">
              <input type="checkbox" name={`right-${right}`} defaultChecked={right === Right.RUN || right === Right.READ} />
              {word(Right, right)}<small>{rights.get(right)}</small>
            </label>
          ))}
          <Notice tone="danger">{error}</Notice>
          <div class="row"><button class="primary" disabled={busy}>Create key</button></div>
        </form>
      )}
    </Dialog>
  );
}

export function KeysPage() {
  const listed = useQuery((signal) => keys.listKeys({}, { signal }), []);
  const [creating, setCreating] = useState(false);
  const { error, act } = useAction();
  const revoke = (key: Key) => {
    if (confirm(`Revoke ${key.name || key.id}? Whatever uses it stops at once.`)) act(() => keys.revokeKey({ keyId: key.id }).then(listed.reload));
  };
  const columns: Column<Key>[] = [
    ["Key", ({ id, name }) => <div class="title"><span>{name || "Unnamed"}</span><small class="mono">{id}</small></div>, "wide"],
    ["State", (key) => <Badge state={stateOf(key)} />],
    ["Principal", (key) => key.principal],
    ["Rights", (key) => key.rights.map((right) => word(Right, right)).join(", ")],
    ["Created", (key) => <When time={key.created} />, "end"],
    ["Expires", (key) => (key.expires ? <When time={key.expires} /> : "never"), "end"],
    ["", (key) => stateOf(key) === "active" && <button onClick={() => revoke(key)}>Revoke</button>, "end"],
  ];
  return (
    <Page title="Keys" about="A key fixes who pays, and what its holder may do." actions={<button class="primary" onClick={() => setCreating(true)}>New key</button>}>
      <Notice tone="danger">{error}</Notice>
      <Loaded query={listed}>
        {({ keys }) => (
          <Card flush>
            {keys.length > 0 ? <Table rows={keys.toReversed()} columns={columns} rowKey={({ id }) => id} />
              : <Empty title="No keys yet">Give each team or program a key of its own, so that its spend is its own too.</Empty>}
          </Card>
        )}
      </Loaded>
      {creating && <Create onClose={() => { setCreating(false); listed.reload(); }} />}
    </Page>
  );
}
