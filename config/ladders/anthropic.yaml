order: [economy, standard, frontier] # cheapest first
default_tier: standard
tiers:
  economy: {model: anthropic/claude-haiku-5-5, max_tokens: 2048, min_tokens: 512}
  standard: {model: anthropic/claude-sonnet-5-5, max_tokens: 4096, min_tokens: 1024}
  frontier: {model: anthropic/claude-opus-5-5, max_tokens: 8192, min_tokens: 2048}
role_tiers:
  planner: economy
  researcher: economy
  summariser: economy
  formatter: economy
  answer: frontier
