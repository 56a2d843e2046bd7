"""Times the installed package for `make bench P=bench-clients`, on a chain of as many nodes as its argument says."""

import json
import sys
from time import perf_counter

import stipend

client, size = stipend.Client(), int(sys.argv[1])
task = stipend.NodeInput(prompt="go on")
nodes = [stipend.NodeSpec(id=f"n{i}", after=[f"n{i - 1}"] if i else [], input=task) for i in range(size)]

began = perf_counter()
run = client.run(graph=stipend.Graph(nodes=nodes), budget="100")
ran = perf_counter()
charges = sum(1 for event in client.events(run.id) if event.kind and event.kind.field == "charged")
read = perf_counter()
for _ in range(size // 10):
    with client.hold("0.01") as hold:
        hold.settle("0.01")
print(json.dumps({"charges": charges, "seconds": {"run": ran - began, "events": read - ran, "holds": perf_counter() - read}}))
