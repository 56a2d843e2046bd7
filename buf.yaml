version: v2
modules:
  - path: proto
    includes: [proto/stipend]
lint:
  use: [STANDARD]
breaking:
  use: [WIRE_JSON]
