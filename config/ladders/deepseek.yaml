order: [economy, frontier] # cheapest first
default_tier: economy
tiers:
  economy: {model: deepseek/deepseek-v4-flash, max_tokens: 4096, min_tokens: 1024}
  frontier: {model: deepseek/deepseek-v4-pro, max_tokens: 8192, min_tokens: 2048}
role_tiers:
  answer: frontier
