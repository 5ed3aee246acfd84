# Each target first installs what it lacks, and says so. docs/contributing.md has more.

TOOLS    := $(or $(JOBPASS_TEST_TOOLS),$(CURDIR)/.tools)
VERSION  ?= $(shell scripts/version)
FUZZTIME ?= 10s
BENCH    ?= .
RUN      ?= .

# jobpass mounts itself into sandboxes, which may have no C library.
STATIC := CGO_ENABLED=0
GOTEST := JOBPASS_TEST_BINARY=$(CURDIR)/bin/jobpass scripts/test -count=1
# The linter comes from conda-forge, or on a machine without conda is built from source.
LINTER  = $$(ls $(TOOLS)/conda/bin/golangci-lint $(TOOLS)/bin/golangci-lint 2>/dev/null | head -n 1)
# Its cache holds the paths of the checkout that filled it, and gives false findings in any other.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
# The compiler and the linter finish sooner when they collect garbage less often.
lint test: export GOGC := 300

.PHONY: build demo tools lint schema test test-compat test-stdio test-microvm test-vm crash fuzz bench dist test-install clean

build:
	$(STATIC) go build -ldflags '-s -w -X main.release=$(VERSION)' -o bin/jobpass ./cmd/jobpass

demo: build
	@scripts/install-tools demo

tools:
	@scripts/install-tools test

lint: tools
	$(STATIC) go build ./...
	$(STATIC) $(LINTER) run --allow-parallel-runners ./...
	GOOS=darwin go build ./cmd/jobpass/... ./sandbox/... ./runner/...
	shellcheck scripts/* .ci/run deploy/*/*.sh

# The linter has run vet.
test: lint build
	$(GOTEST) -vet=off -race -timeout 20m ./...

test-compat: build
	@scripts/install-tools compat
	$(GOTEST) -timeout 1h -tags compat -run '$(RUN)' ./cmd/jobpass/compat

test-stdio: tools build
	$(GOTEST) -timeout 1h -tags stdio -run '$(RUN)' ./sandbox/conformance

test-microvm: tools build
	$(GOTEST) -timeout 2h -tags microvm -run '$(RUN)' ./sandbox/conformance ./sandbox/microvm/...

test-vm:
	@scripts/install-tools vm
	ARCHES=amd64 SYSTEMS=linux NFPM=$(TOOLS)/bin/nfpm scripts/dist $(VERSION)
	scripts/test-vm $(TOOLS)/vm dist/jobpass_$(VERSION)_amd64.deb '$(RUN)'

crash: tools build
	JOBPASS_TEST_KILLS=200 JOBPASS_TEST_SOAK_SECONDS=60 JOBPASS_TEST_SOAK_DAYS=20 \
		$(GOTEST) -timeout 1h -v -run 'Crash|Soak' ./cmd/jobpass/e2e

schema:
	go test ./internal/config -run PublishedSchema -update

fuzz: tools
	@scripts/fuzz $(FUZZTIME)

bench: tools build
	$(GOTEST) -timeout 1h -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x ./bench

dist:
	@scripts/install-tools dist
	NFPM=$(TOOLS)/bin/nfpm scripts/dist $(VERSION)

test-install: tools dist
	go test -count=1 -timeout 20m -v -tags install -run Install ./deploy

clean:
	rm -rf bin dist
