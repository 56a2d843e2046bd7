# off, exact or semantic, for a run or a request that does not say.
mode: "off"

# Who gets each other's answers: principal (nobody else), project or tenant.
share: principal

ttl: 1h
# For each controller. Answers are held in RAM, and written to no file.
max_megabytes: 256
# A request that sets a higher temperature wants variety, and is not cached.
max_temperature: 0.3

# The semantic mode needs an embedder: provider/model, and dimensions if the model can shorten its vectors.
embedder: {model: "", dimensions: 0}
# How close two questions must be, before the guard compares them.
min_cosine: 0.92
# A longer question is matched only exactly, since its vector would hide a small difference.
max_question_bytes: 1000
# A tier or a provider/model that is asked to confirm each semantic hit, as a metered call.
verifier: ""
