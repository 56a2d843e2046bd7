agents:
  scout:
    description: Researches one vendor on the web.
    instructions: Search once, read the best page, and report the price and the main limit in two sentences.
    tools: [web_search, fetch_url]
    max_turns: 5
