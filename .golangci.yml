version: "2"

run:
  tests: true
  build-tags:
    - interop
    - large
    - record

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # Imports run one way, as docs/architecture.md draws them.
        # internal/ lies below the pipeline and both products.
        shared:
          list-mode: lax
          files: ["${base-path}/internal/**", "!**/internal/testkit/**", "!$test"]
          allow:
            - github.com/binweave/binweave/internal
          deny:
            - pkg: github.com/binweave/binweave
        # The order and the log know no network, configuration or command.
        core:
          list-mode: lax
          files: ["**/relay/*.go", "**/merge/*.go", "**/storage/*.go", "**/seqevent/*.go", "${base-path}/record/*.go", "!$test"]
          allow:
            - github.com/binweave/binweave/internal/mysql/binlog
            - github.com/binweave/binweave/internal/mysql/rowcodec
            - github.com/binweave/binweave/internal/mysql/sqltext
            - github.com/binweave/binweave/internal/statefile
            - github.com/binweave/binweave/internal/varint
            - github.com/binweave/binweave/record
            - github.com/binweave/binweave/relay
            - github.com/binweave/binweave/seqevent
            - github.com/binweave/binweave/storage
          deny:
            - pkg: github.com/binweave/binweave
        # Serving reads the log, and knows nothing of how it is made.
        serving:
          list-mode: lax
          files: ["**/binlogserver/**", "!$test"]
          allow:
            - github.com/binweave/binweave/binlogserver
            - github.com/binweave/binweave/internal
            - github.com/binweave/binweave/storage
          deny:
            - pkg: github.com/binweave/binweave
        # A channel fills its relay, and knows nothing of what follows. Nor does Moray, which reads through one.
        reading:
          list-mode: lax
          files: ["**/channel/*.go", "**/moray/**", "!$test"]
          deny:
            - pkg: github.com/binweave/binweave/merge
            - pkg: github.com/binweave/binweave/storage
            - pkg: github.com/binweave/binweave/binlogserver
        # Only the commands use the two products.
        server:
          list-mode: lax
          files: ["**/*.go", "!${base-path}/server/**", "!**/cmd/**", "!**/bench/*.go", "!**/internal/testkit/**", "!$test"]
          deny:
            - pkg: github.com/binweave/binweave/server
        wiring:
          list-mode: lax
          files: ["**/*.go", "!**/cmd/**", "!**/bench/*.go", "!$test"]
          deny:
            - pkg: github.com/binweave/binweave/server$
            - pkg: github.com/binweave/binweave/moray$
        # A source, a sink or a transform knows neither the flow that runs it nor the worker.
        ends:
          list-mode: lax
          files: ["**/moray/internal/source/**", "**/moray/internal/sink/**", "**/moray/internal/transform/**", "**/moray/internal/remote/*.go", "!$test"]
          deny:
            - pkg: github.com/binweave/binweave/moray/internal/flow
            - pkg: github.com/binweave/binweave/moray/internal/roster
            - pkg: github.com/binweave/binweave/moray/internal/worker
        # What starts servers for tests stays out of the program.
        product:
          list-mode: lax
          files: ["**/*.go", "!**/bench/*.go", "!**/internal/testkit/**", "!**/server/demo/cluster/*.go", "!**/server/demo/record/*.go", "!**/sinktest/*.go", "!$test"]
          deny:
            - pkg: github.com/binweave/binweave/internal/testkit
    errcheck:
      exclude-functions:
        - (*github.com/go-mysql-org/go-mysql/client.Conn).Quit
    gocritic:
      disabled-checks:
        - ifElseChain
      enabled-checks:
        - initClause
        - ruleguard
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/internal/lintrules/rules.go
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/binweave/binweave
