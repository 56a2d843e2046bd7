version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: github.com/stipend-run/stipend/pkg/gen
plugins:
  - local: bin/tools/protoc-gen-go
    out: pkg/gen
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-connect-go
    out: pkg/gen
    opt: paths=source_relative
