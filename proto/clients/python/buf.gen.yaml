version: v2
clean: true
inputs:
  - directory: ../../..
plugins:
  - local: protoc-gen-py
    include_imports: true
    out: src/stipend/gen
  - local: protoc-gen-connectrpc
    out: src/stipend/gen
