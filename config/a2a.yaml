# What the agent card says. See docs/a2a.md.
name: Stipend
description: Plans and carries out a task under a hard money ceiling, and reports the bill.
# Where other agents reach this server, such as https://stipend.example.com. Default: the address that a request came to.
url: ""

push:
  # Ranges, addresses, and addresses with a port, that may be notified though they are not public.
  allow_private: []
  # As in alerts.yaml.
  timeout: 10s
  backoff: 2s
  max_backoff: 10m
  give_up_after: 24h
