// Runs a prompt under a ceiling, and pays for something of its own under another.
import { BudgetError, Client } from "@stipend-run/client";

const client = new Client();

const { id } = await client.start({ prompt: "Compare SQLite and PostgreSQL.", budget: "0.05" });
for await (const { kind } of client.events(id)) {
  if (kind.case === "charged") console.log(kind.value.charge?.nodeId, "cost", kind.value.charge?.cost);
}
const run = await client.wait(id);
console.log(`${run.answer}\nspent ${run.ledger?.spent} of ${run.ledger?.budget}`);

// Searches share one ceiling through their job key, until the next would not fit.
try {
  for (;;) {
    await client.withHold({ amount: "0.01", tool: "search", jobKey: `searches-${id}`, budget: "0.02" }, async (hold) => {
      await hold.settle("0.008"); // what the vendor charged
    });
  }
} catch (error) {
  if (!(error instanceof BudgetError)) throw error;
  console.log("refused: needed", error.refusal?.needed, "with", error.refusal?.left, "left");
}
