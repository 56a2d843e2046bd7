judge:
  # Tiers or provider/model names. The majority decides. Default: default_tier alone.
  panel: []
  # What a split panel means: "mean" holds its mean scores to the bar, and "fail" leaves the task unresolved.
  tie: mean
  # Each criterion is scored from 0 to this.
  scale: 4
  # An answer resolves its task at this weighted share of the scale, with no criterion below the floor.
  bar: 0.75
  floor: 0.5
  criteria:
    - {name: on_task, weight: 1, asks: "Does it do what the task asks, and not something near it?"}
    - {name: specific, weight: 1, asks: "Does it commit to a definite result, with the details that the task needs?"}
    - {name: correct, weight: 1, asks: "Are its facts and reasoning right, and free of contradiction?"}
    - {name: complete, weight: 1, asks: "Does it cover every part of the task?"}
    # Left out for a task that has no expected answer.
    - {name: as_expected, weight: 2, needs_expected: true, asks: "Does it agree in substance with the expected answer?"}
  # Further tries after a reply that is not a vote.
  max_repairs: 1
  # Of a longer task, answer or expected answer, a judge reads the start and the end.
  max_text_bytes: 32768

# For `stipend eval`.
eval:
  # The ceiling of a whole eval, and of one answer or judgement.
  budget: 5
  task_budget: 0.50
  # Tries of the cheapest-retries strategy.
  attempts: 3
  # How much of the best single model's resolved rate --tune may give up.
  tolerance: 0.005

# By name, each with a ladder and a check. `stipend eval --tune` writes one.
cascades: {}
# The cascade of each skill's nodes, unless they name a tier, a model or a cascade.
role_cascades: {}
