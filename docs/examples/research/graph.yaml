nodes:
  - {id: fly, agent: scout, kind: explore, input: {prompt: Fly.io Machines}}
  - {id: modal, agent: scout, kind: explore, input: {prompt: Modal Sandboxes}}
  - {id: e2b, agent: scout, kind: explore, input: {prompt: E2B}}
  - id: brief
    skill: distiller
    after: [fly, modal, e2b]
    input: {prompt: Compare these as places to run untrusted code.}
  - id: publish
    tool: write_file
    after: [brief]
    input:
      arguments: {path: sandboxes.md, content: "{{brief}}"}
