version: v2
clean: true
inputs:
  - directory: ../../..
plugins:
  - local: protoc-gen-es
    out: src/gen
    include_imports: true
    opt: [target=ts, import_extension=js]
