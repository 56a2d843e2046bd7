order: [economy, standard, frontier] # cheapest first
default_tier: standard
tiers:
  economy: {model: simulated/small, max_tokens: 512, min_tokens: 256}
  standard: {model: simulated/medium, max_tokens: 1024, min_tokens: 512}
  frontier: {model: simulated/large, max_tokens: 2048, min_tokens: 1024}
role_tiers:
  planner: economy
  researcher: economy
  summariser: economy
  formatter: economy
  answer: frontier
