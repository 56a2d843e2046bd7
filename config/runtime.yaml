planner:
  # llm or deterministic.
  kind: llm
  # Planning is deterministic if the planner's first call would hold more than this share of the run's money.
  max_share: 0.25
  max_rounds: 24
  max_nodes: 64
  # Nodes that one patch may add.
  max_fan_out: 8
  # Further tries after an illegal patch, before the deterministic planner takes over.
  max_repairs: 2

retries:
  # Attempts at one call. Each has its own hold.
  attempts: 3
  backoff: 250ms
  # A provider's Retry-After is obeyed up to this long. Beyond it, the call fails.
  max_backoff: 60s

# For each run.
max_parallel_nodes: 64
max_graph_nodes: 20000

# How long calls in flight get to finish after SIGTERM.
drain: 25s

# Lanes can be added, and are never removed.
lanes: {ledger: 1, run: 1}

# How long a run and its charges are kept after its end, such as 90d, or forever. Balances, keys and memories always stay.
retention: forever

# For each process. One tenant gets four fifths at most, and is then told to try again.
overload:
  # Requests and streams in flight. Each 64 KiB of a body counts as one more.
  max_requests: 16384
  # Planned runs and graphs that have not ended.
  max_runs: 16384

# Web pages at these origins, such as https://app.example.com, may call the server. Each call still needs a key.
cors: {origins: []}
