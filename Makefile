export CGO_ENABLED := 0

.PHONY: build build-odbc dist demo demo-cluster unit test chaos interop lint bench record

# The program, as bin/binweave.
build:
	go build -o bin/binweave ./cmd/binweave

# The same with ODBC, for Db2. Needs a C compiler and unixODBC's headers.
build-odbc:
	CGO_ENABLED=1 go build -tags odbc,netgo,osusergo,pebblegozstd -o bin/binweave ./cmd/binweave

# Archives and Debian packages, in dist/. VERSION and PLATFORMS, such as linux/amd64, may be set.
dist:
	packaging/dist.sh

# Merges the bundled binlogs; needs only Go. ARGS=--serve keeps serving the result.
demo:
	go run ./cmd/binweave demo $(ARGS)

# Moves a database between real local nodes under load. Gets MySQL as test does.
demo-cluster: build
	go run ./server/demo/cluster bin/binweave

# The tests that need no server, with the race detector, which needs a C compiler and by default sleeps a second at each exit.
unit:
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -short -race -tags pebblegozstd $(ARGS) $$(go list ./... | grep -v /integration)

# Unit, property and integration tests. ARGS goes to `go test`. The integration
# tests build the program themselves, out of the test cache's sight: hence -count.
test:
	go test -count=1 -timeout=35m $(ARGS) ./...

# A bank on real servers, through kills, bad links and full disks. Needs Linux.
DURATION ?= 5m
chaos:
	BINWEAVE_CHAOS=$(DURATION) go test -count=1 -timeout=0 -v -run '^TestChaos$$' ./integration

# Real replicas, CDC tools, and what needs Java, ODBC or a browser, against the program. docs/clients.md says what it needs.
interop:
	go test -tags interop -count=1 -timeout=10m $(ARGS) ./integration/interop
	go test -tags interop -count=1 -timeout=15m -run 'Interop|ZooKeeper' $(ARGS) ./moray/... ./integration

# Needs golangci-lint and shellcheck, and what interop does.
lint:
	go vet -tags interop,large,record ./...
	golangci-lint run
	shellcheck .ci/run integration/interop/clients/*.sh packaging/*.sh
	integration/interop/clients/lint.sh

# binweave against MySQL's own replication; see docs/performance.md. ARGS=-h lists the flags.
bench: build
	go run ./bench -binweave bin/binweave $(ARGS)

# Records the demo's binlogs anew on real MySQL nodes.
record:
	go run ./server/demo/record server/demo/binlogs
