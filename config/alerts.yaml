# Each entry gets a signed POST for each alert. See docs/webhooks.md.
webhooks:
#  finance:
#    url: https://hooks.example.com/stipend
#    # The variable that holds the signing secret.
#    secret_env: FINANCE_WEBHOOK_SECRET
#    # Default: all of these.
#    events: [threshold, overrun, pause, approval]
#    # Default: every tenant.
#    tenants: [acme]

# For one attempt.
timeout: 10s
# The wait after a failed attempt doubles from backoff up to max_backoff.
backoff: 2s
max_backoff: 10m
# An alert that is this old is no longer sent.
give_up_after: 72h
