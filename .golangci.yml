version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - gosec
    - modernize
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        journal:
          files: ["$all", "!**/pkg/journal/**", "!$test"]
          deny:
            - {pkg: github.com/nats-io/nats.go/jetstream, desc: only pkg/journal talks to JetStream}
        pure:
          files: ["**/pkg/{money,pricing,principal,ledger,policy,graph}/**", "!$test"]
          deny:
            - {pkg: os, desc: a pure package does no I/O}
            - {pkg: net, desc: a pure package does no I/O}
            - {pkg: log, desc: a pure package does no I/O}
            - {pkg: math/rand, desc: a pure package is deterministic}
            - {pkg: github.com/stipend-run/stipend/pkg/journal, desc: a pure package does no I/O}
            - {pkg: github.com/stipend-run/stipend/pkg/config, desc: a pure package is given its rules}
        packages:
          files: ["**/pkg/**"]
          deny:
            - {pkg: github.com/stipend-run/stipend/services, desc: a package depends on no service}
        services:
          files: ["**/services/**", "!**/services/cmd/**", "!$test"]
          deny: # a service's own parts are under its internal/, which Go keeps from the others
            - {pkg: github.com/stipend-run/stipend/services/a2a$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/bridge$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/controller$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/executor$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/judge$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/memory$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/planner$, desc: call it through its Connect client}
            - {pkg: github.com/stipend-run/stipend/services/telemetry$, desc: call it through its Connect client}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|Tick)$', msg: a pure package reads no clock}
    gocritic:
      disabled-checks: [ifElseChain]
    gosec:
      excludes:
        - G115 # token counts and amounts are range-checked where they enter
        - G204 # starting the programs that a user names is the job
        - G304 # and so is reading the files
        - G404 # jitter and seeded tests need no secret
        - G702 # the same three, by taint analysis
        - G703
        - G704
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: package-comments
        - name: var-naming
        - name: error-return
        - name: error-naming
        - name: unreachable-code
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: "pkg/(money|pricing|principal|ledger|policy|graph|a2ui)/"}
      - {linters: [forbidigo, gosec, unparam], path: _test\.go}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/stipend-run/stipend]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
