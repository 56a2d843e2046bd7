order: [economy, standard, frontier] # cheapest first
default_tier: standard
tiers:
  economy: {model: openrouter/openai/gpt-6-luna, max_tokens: 2048, min_tokens: 512}
  standard: {model: openrouter/anthropic/claude-sonnet-5.5, max_tokens: 4096, min_tokens: 1024}
  frontier: {model: openrouter/anthropic/claude-opus-5.5, max_tokens: 8192, min_tokens: 2048}
role_tiers:
  planner: economy
  researcher: economy
  summariser: economy
  formatter: economy
  answer: frontier
