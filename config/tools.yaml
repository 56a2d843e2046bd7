# A tool's output is cut to this size before a model reads it.
max_output_bytes: 32768

# For a tool that states none of its own. A mutate tool needs approval unless it says otherwise.
defaults: {kind: mutate, price: 0, timeout: 60s, safe_to_repeat: false}

# The folders that file tools and run_command may use, by name.
folders: {}

builtin:
  fetch_url: {kind: explore, timeout: 30s, safe_to_repeat: true}
  # It is on once it has an engine: searxng with a url, or brave with an api_key_env.
  web_search: {kind: explore, timeout: 30s, safe_to_repeat: true, max_results: 5}
  # These two are on once there is a folder.
  read_file: {kind: explore, safe_to_repeat: true}
  list_files: {kind: explore, safe_to_repeat: true}
  create_reminder: {safe_to_repeat: true, needs_approval: false}
  write_file: {enabled: false}
  run_command: {enabled: false, timeout: 5m}
  # Memory. With these off, a model cannot use it, and a graph's own recall, remember and index nodes still can.
  recall: {kind: explore, safe_to_repeat: true}
  remember: {enabled: false, safe_to_repeat: true, needs_approval: false}
  index: {enabled: false, safe_to_repeat: true, needs_approval: false, timeout: 10m}
