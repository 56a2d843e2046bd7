# The ceiling of a run that states none.
default_budget: 0.05

# The share of a planned run's budget that only its final answer may use.
reserve_fraction: 0.20
# Once a run has used this share of its budget, calls start one tier lower.
downgrade_at: 0.50
# Once it has used this share, only the final answer is admitted.
refuse_at: 0.90
# Explore hops are skipped if they would take a run past this share of its money or tokens.
explore_fraction: 0.60

# Attempts count, failed ones too.
max_calls_per_run: 500
max_calls_per_node: 6

# How long a call waits for other calls' holds to close.
max_wait: 30s
# How long a job key stands for its run and ceiling.
job_key_window: 24h
# A job on the compatible endpoints ends after this long without a call.
job_idle: 10m
# The compatible endpoints never lower a client's output cap below this.
min_output_tokens: 4096

# Shares of a cap at which an account's webhooks fire.
alert_thresholds: [0.5, 0.8, 0.95]

# Caps by tenant, tenant/project or tenant/project/user: day, week, month, lifetime,
# time_zone and requests_per_minute. "*" stands for each name that has no entry of its own.
principals:
  "*": {day: 100}
