providers:
  anthropic: {api: anthropic, base_url: "https://api.anthropic.com", api_key_env: ANTHROPIC_API_KEY}
  openai: {api: openai-chat, base_url: "https://api.openai.com/v1", api_key_env: OPENAI_API_KEY}
  gemini: {api: gemini, base_url: "https://generativelanguage.googleapis.com/v1beta", api_key_env: GEMINI_API_KEY}
  openrouter: {api: openai-chat, base_url: "https://openrouter.ai/api/v1", api_key_env: OPENROUTER_API_KEY}
  groq: {api: openai-chat, base_url: "https://api.groq.com/openai/v1", api_key_env: GROQ_API_KEY}
  deepseek: {api: openai-chat, base_url: "https://api.deepseek.com/v1", api_key_env: DEEPSEEK_API_KEY}
