order: [economy, frontier] # cheapest first
default_tier: economy
tiers:
  economy: {model: groq/openai/gpt-oss-20b, max_tokens: 4096, min_tokens: 1024, params: {reasoning_effort: low}}
  frontier: {model: groq/openai/gpt-oss-120b, max_tokens: 8192, min_tokens: 2048, params: {reasoning_effort: low}}
role_tiers:
  answer: frontier
