"""Runs a prompt under a ceiling, and pays for something of its own under another."""

import stipend

client = stipend.Client()

run = client.start("Compare SQLite and PostgreSQL.", budget="0.05")
for event in client.events(run.id):
    if event.kind and event.kind.field == "charged" and (charge := event.kind.value.charge):
        print(charge.node_id, "cost", charge.cost)
run = client.wait(run.id)
assert run.ledger
print(f"{run.answer}\nspent {run.ledger.spent} of {run.ledger.budget}")

# Searches share one ceiling through their job key, until the next would not fit.
try:
    while True:
        with client.hold("0.01", tool="search", job_key=f"searches-{run.id}", budget="0.02") as hold:
            hold.settle("0.008")  # what the vendor charged
except stipend.BudgetError as stopped:
    assert stopped.refusal
    print("refused: needed", stopped.refusal.needed, "with", stopped.refusal.left, "left")
