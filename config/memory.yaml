embedder:
  # provider/model, such as openai/text-embedding-3-small. Without one, search is by words alone (BM25).
  model: ""
  # Asks the model for shorter vectors. 0 takes its own size.
  dimensions: 0
  # Texts in one call.
  batch: 96

# A record with no word of the query is found only at this cosine or above.
min_cosine: 0.2

# The most words in a chunk of a document.
chunk_words: 200

# What one tenant may keep, vectors and history included. The index is held in RAM.
max_megabytes: 2048
