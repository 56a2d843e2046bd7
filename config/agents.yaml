# Model calls of one agent. It is told which is its last.
max_turns: 25
# Tool calls in one turn. A run's maxFanOut may lower it.
max_parallel_calls: 16
# How often an agent may make the same call with nothing changed. One more is a loop.
max_repeats: 2
# Further tries after an output that does not match its schema.
max_repairs: 2
# Runs below runs.
max_nesting: 8

# An approval that nobody answers is rejected after this long.
approval_timeout: 24h
# A paused run that nobody tops up ends after this long.
pause_timeout: 24h

agents: {}
