order: [economy, standard, frontier] # cheapest first
default_tier: standard
tiers:
  economy: {model: openai/gpt-6-luna, max_tokens: 2048, min_tokens: 512, params: {reasoning_effort: low}}
  standard: {model: openai/gpt-6.1-sol, max_tokens: 4096, min_tokens: 1024, params: {reasoning_effort: low}}
  frontier: {model: openai/gpt-6-astra, max_tokens: 8192, min_tokens: 2048, params: {reasoning_effort: low}}
role_tiers:
  planner: economy
  researcher: economy
  summariser: economy
  formatter: economy
  answer: frontier
