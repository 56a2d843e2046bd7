# The product is built from its own module alone, exactly as `go install` builds it.
export GOWORK := off
export CGO_ENABLED ?= 0

TOOLS := $(CURDIR)/bin/tools
PYTHON := bin/venv/.installed
NODE_CLIENTS := proofs/clients/node_modules/.package-lock.json
GENERATED := pkg/gen docs/reference.md proto/clients/services.txt
VERSION := $(shell git describe --always --dirty 2>/dev/null || echo devel)

.PHONY: help up build test race lint lint-scripts generate check-generated proofs proofs-live bench chaos cluster interop

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

up: build ## Build, and run everything in one process; ARGS are passed on
	@exec bin/stipend up $(ARGS)

build: ## Write bin/stipend
	go build -ldflags '-X main.version=$(VERSION)' -o bin/stipend ./services/cmd/stipend

test: ## Run the tests; those that replay recordings need STIPEND_TEST_DATA
	go test -parallel 6 ./...

.PHONY: fuzz
fuzz: ## Fuzz each parser for FUZZTIME (10s); make test runs their seeds
	@git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(or $(FUZZTIME),10s) -fuzzminimizetime 20x || exit 1; done

.PHONY: fixture
fixture: ## Write the journal that later versions must open, once for each format
	go test ./services/cmd/stipend -count=1 -run TestMakeFixture -make-fixture

race: ## Run the tests under the race detector, which needs a C compiler
	CGO_ENABLED=1 go test -race -shuffle=on ./...

lint: $(TOOLS)/golangci-lint $(TOOLS)/buf ## Lint Go and protobuf, and refuse a change that breaks the released API
	$(TOOLS)/golangci-lint run
	cd proofs && $(TOOLS)/golangci-lint run
	$(TOOLS)/buf lint
	$(TOOLS)/buf format --diff --exit-code
	$(TOOLS)/buf breaking --against proto/baseline.binpb

lint-scripts: $(PYTHON) $(NODE_CLIENTS) ## Lint and type-check the Python and TypeScript outside the console
	bin/venv/bin/ruff check --no-cache .
	bin/venv/bin/mypy --strict --cache-dir bin/mypy $$(git ls-files --cached --others --exclude-standard 'proofs/*.py')
	npm --prefix proofs/clients run --silent check

generate: $(TOOLS)/buf ## Regenerate pkg/gen, the API reference and the list of public services from proto/
	$(TOOLS)/buf generate
	$(TOOLS)/buf build -o - | go run ./internal/reference

check-generated: generate ## Fail if the committed generated code or go.mod is stale
	go mod tidy -diff
	@test -z "$$(git status --porcelain $(GENERATED))" || { git status --short $(GENERATED); echo 'run make generate, and commit'; exit 1; }

# Each of these writes proofs/out/<name>.json. ARGS are passed on: try ARGS=-help.
PROVE = cd proofs && go run ./cmd/prove -binary ../bin/stipend $(ARGS)

proofs: build ## Run the proofs, or one with P=p2
	$(PROVE) $(or $(P),proofs)

proofs-live: build $(PYTHON) ## Run against a small real model on loopback; needs micromamba and python3
	$(PROVE) live

bench: build $(TOOLS)/nats-server ## Run the benchmarks, or one with P=bench-steps; the peers need Linux, npm and micromamba
	$(PROVE) $(or $(P),bench)

.PHONY: soak
soak: build ## Restart on a million runs, and soak for 20 minutes, or one of them with P=NAME; needs Linux and 5 GB of disk
	$(PROVE) $(or $(P),endurance)

chaos: build $(TOOLS)/nats-server ## Kill, freeze and partition processes under load, and audit the ledger; needs Linux, and takes 25 minutes
	$(PROVE) $(or $(P),chaos)

cluster: build $(TOOLS)/nats-server ## Run three NATS nodes and two replicas of every service, until Ctrl-C
	$(PROVE) cluster

interop: build $(PYTHON) $(NODE_CLIENTS) ## Run outside clients and the browser, or one check with P=NAME; needs Linux, npm, python3 and micromamba
	$(PROVE) $(or $(P),interop)

$(TOOLS)/buf: tools/go.mod
	cd tools && go build -o $(TOOLS)/ github.com/bufbuild/buf/cmd/buf google.golang.org/protobuf/cmd/protoc-gen-go connectrpc.com/connect/v2/cmd/protoc-gen-connect-go
	@touch $@

$(TOOLS)/nats-server: go.mod
	go build -o $@ github.com/nats-io/nats-server/v2
	@touch $@

$(TOOLS)/golangci-lint: tools/go.mod
	cd tools && go build -o $(TOOLS)/ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@

# The console's built files are committed, so that building the product needs no Node.js.
CONSOLE := services/bridge/console
.PHONY: console check-console

console: $(TOOLS)/buf $(CONSOLE)/node_modules ## Rebuild the console from its source and proto/; needs npm
	cd $(CONSOLE) && $(TOOLS)/buf generate && npm run --silent build

check-console: console ## Type-check and lint the console, and fail if its committed build is stale
	cd $(CONSOLE) && npm run --silent check
	$(CONSOLE)/node_modules/.bin/eslint --config $(CONSOLE)/eslint.config.js proofs/internal/watch
	@test -z "$$(git status --porcelain $(CONSOLE)/dist)" || { git status --short $(CONSOLE)/dist; echo 'run make console, and commit'; exit 1; }

$(CONSOLE)/node_modules: $(CONSOLE)/package-lock.json
	cd $(CONSOLE) && npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

# The Python and TypeScript packages generate their code as they are built, so none of it is committed.
TS_CLIENT := proto/clients/typescript
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST := dist
.PHONY: dist check-clients baseline

dist: $(TS_CLIENT)/node_modules ## Write binaries for PLATFORMS, the wheel, the npm tarball and checksums to dist/; needs python3 and npm
	tools/dist.sh $(VERSION) "$(DIST)" $(PLATFORMS)

check-clients: $(PYTHON) $(TS_CLIENT)/node_modules ## Build and type-check the Python and TypeScript packages
	bin/venv/bin/pip install --quiet --disable-pip-version-check ./proto/clients/python
	cd proto/clients/python && $(CURDIR)/bin/venv/bin/mypy --strict --cache-dir $(CURDIR)/bin/mypy src/stipend example.py
	cd $(TS_CLIENT) && npm run --silent build && npm run --silent check

baseline: $(TOOLS)/buf ## Make today's proto/ the API that later changes must not break; run it for each release
	$(TOOLS)/buf build --exclude-source-info -o proto/baseline.binpb

$(TS_CLIENT)/node_modules: $(TS_CLIENT)/package-lock.json
	cd $(TS_CLIENT) && npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

$(PYTHON): proofs/clients/requirements.txt
	python3 -m venv bin/venv
	bin/venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(NODE_CLIENTS): proofs/clients/package-lock.json
	npm --prefix proofs/clients ci --no-audit --no-fund
