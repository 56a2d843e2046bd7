import { fromJsonString } from "@bufbuild/protobuf";
import { useState } from "preact/hooks";

import { runs, useSession } from "../api";
import { GraphSchema } from "../gen/stipend/v1/graph_pb";
import { useAction } from "../hooks";
import { Choice, Field, Notice, Page } from "../ui";

const exampleGraph = `{"nodes": [
  {"id": "facts", "input": {"prompt": "List three facts about tides."}},
  {"id": "poem", "after": ["facts"], "input": {"prompt": "Make a haiku of them."}}
]}`;

function submitOnControlEnter(event: KeyboardEvent) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) (event.currentTarget as HTMLFormElement).requestSubmit();
}

export function StartPage() {
  const session = useSession();
  const [given, setGiven] = useState("prompt");
  const { busy, error, submit } = useAction();
  const start = submit(async (field) => {
    const { run } = await runs.startRun({
      ...(given === "graph" ? { graph: fromJsonString(GraphSchema, field("graph")) } : { prompt: field("prompt") }),
      budget: field("budget"),
      principal: field("principal"),
      respondAs: field("respondAs"),
      pause: field("pause") !== "",
      limits: { maxHops: Number(field("hops")), maxTokens: BigInt(Number(field("tokens"))) },
    });
    location.hash = `#/runs/${run?.id}`;
  });
  return (
    <Page title="New run" about="It plans against its ceiling, and never spends past it.">
      <form class="card stack narrow" onSubmit={start} onKeyDown={submitOnControlEnter}>
        <Choice label="What to run" value={given} options={{ prompt: "Plan for a goal", graph: "Run a given graph" }} onChange={setGiven} />
        {given === "graph"
          ? <Field key="graph" label="Graph"><textarea name="graph" class="mono" rows={10} required spellcheck={false} defaultValue={exampleGraph} /></Field>
          : <Field key="prompt" label="Prompt"><textarea name="prompt" rows={6} required autofocus placeholder="What should the run find out, or do?" /></Field>}
        <div class="fields">
          <Field label={`Ceiling (${session.currency})`}><input name="budget" required inputMode="decimal" defaultValue={session.defaultBudget} /></Field>
          <Field label="Principal"><input name="principal" placeholder={session.principal || "default"} /></Field>
          <Field label="Answer as">
            <select name="respondAs"><option value="text">Text</option><option value="ui">A surface (A2UI)</option></select>
          </Field>
        </div>
        <label class="check"><input type="checkbox" name="pause" />Wait for a top-up if the money runs out</label>
        <details>
          <summary>Other limits</summary>
          <div class="fields">
            <Field label="Tokens"><input name="tokens" type="number" min={1} placeholder="No limit" /></Field>
            <Field label="Started nodes"><input name="hops" type="number" min={1} max={1e9} placeholder="No limit" /></Field>
          </div>
        </details>
        <Notice tone="danger">{error}</Notice>
        <div class="row"><button class="primary" disabled={busy}>Start run</button><small><kbd>Ctrl</kbd> <kbd>Enter</kbd></small></div>
      </form>
    </Page>
  );
}
