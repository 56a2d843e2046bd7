order: [economy, standard, frontier] # cheapest first
default_tier: standard
tiers:
  economy: {model: gemini/gemini-3.1-flash-lite, max_tokens: 2048, min_tokens: 512}
  standard: {model: gemini/gemini-3.8-flash, max_tokens: 4096, min_tokens: 1024}
  frontier: {model: gemini/gemini-3.1-pro-preview, max_tokens: 8192, min_tokens: 2048}
role_tiers:
  planner: economy
  researcher: economy
  summariser: economy
  formatter: economy
  answer: frontier
