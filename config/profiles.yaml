# What each kind of server does. A provider takes "default", then its API's entry,
# then the profile that its "profile" key, its host or its name selects, and then its own keys.

# The first of these providers with a key in the environment gets its ladder from ladders/.
ladders: [anthropic, openai, gemini, openrouter, groq, deepseek]

hosts:
  api.openai.com: openai
  api.anthropic.com: anthropic
  generativelanguage.googleapis.com: gemini
  openrouter.ai: openrouter
  api.groq.com: groq
  api.deepseek.com: deepseek
  api.mistral.ai: mistral
  api.cerebras.ai: cerebras
  api.x.ai: xai

default:
  timeout: 10m
  stream: true
  include_usage: true
  cap_field: max_tokens
  overhead: 1024
  image_tokens: 16384
  billed_statuses: [408, 504, 524]
  count: none
  default_caps: {"": 8192}

apis:
  anthropic:
    count: endpoint
    regions: {us: 1.1}
    also: {openai-chat: ""}
    default_caps: {"": 32000}
    unsupported: [n, logit_bias, logprobs, top_logprobs, prediction, audio, modalities]
  gemini:
    count: endpoint
    also: {openai-chat: /openai}
    default_caps: {gemini-2.5: 65536, gemini-3: 65536, gemini-4: 65536}
    unsupported: [store, metadata, logit_bias, prediction, prompt_cache_key, service_tier, verbosity]

profiles:
  openai:
    cap_field: max_completion_tokens
    count: o200k_base
    service_tier: default
    image_tokens: 50000 # gpt-4o-mini bills up to 48,169 for one image
    also: {openai-chat: "", openai-responses: ""}
    default_caps: {"": 4096, gpt-4o: 16384, gpt-4.1: 32768, o: 65536, gpt-5: 128000, gpt-5-chat: 16384, gpt-6: 128000}
    hosted_models: [search, deep-research]
  anthropic: {cache_markers: [claude]}
  gemini: {catalog: google}
  openrouter:
    reports_cost: true
    limit_price: true
    cache_markers: [anthropic/]
    image_tokens: 50000
    hosted_models: [":online", openrouter/auto, perplexity/, search, deep-research]
  groq:
    unsupported: [n, logit_bias, logprobs, top_logprobs, store, metadata, prompt_cache_key, verbosity]
    hosted_models: [compound]
  deepseek:
    also: {openai-responses: ""}
    unsupported: [n, logit_bias, store, metadata, prompt_cache_key, verbosity]
  mistral:
    include_usage: false # it always streams usage
    unsupported: [user, logit_bias, logprobs, top_logprobs, store, metadata, seed, reasoning_effort, verbosity]
  cerebras: {cap_field: max_completion_tokens}
  xai: {catalog: x-ai, reasoning_outside_cap: true, reports_cost: true}
  ollama: {unsupported: [n, logit_bias]}
  llamacpp: {}
  vllm: {}
  simulated:
    also: {openai-responses: "", anthropic: ""}
