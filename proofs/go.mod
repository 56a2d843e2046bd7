module github.com/stipend-run/stipend/proofs

go 1.26.0

require (
	github.com/stipend-run/stipend v0.0.0
	golang.org/x/sys v0.51.0
)

require (
	connectrpc.com/connect/v2 v2.0.2 // indirect
	github.com/tidwall/gjson v1.21.0 // indirect
	github.com/tidwall/match v1.1.1 // indirect
	github.com/tidwall/pretty v1.3.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/stipend-run/stipend => ../
