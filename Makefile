PREFIX ?= /usr/local
# Until there is a tag, the version is that of the last commit.
VERSION ?= $(shell git describe --tags --match 'v*' 2>/dev/null | sed 's/^v//' | grep . || \
	TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0.0.0~%cd+%h 2>/dev/null || echo 0.0.0)

.PHONY: all bin/softverbs install lint api bench test test-race test-race-long test-lab test-manual test-install test-arm64 test-arm64-long test-profiles test-check test-long fuzz clean

all: bin/softverbs libraries

bin/softverbs:
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o $@ ./cmd/softverbs

include internal/preload/libraries.mk
include packaging/packages.mk

install: all
	packaging/install '$(DESTDIR)$(PREFIX)' . '$(VERSION)'

# The linter's cache holds paths, so a shared one reports on checkouts that have gone.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint:
	test -z "$$(gofmt -l . | tee /dev/stderr)"
	go vet -tags manual ./...
	golangci-lint run --build-tags manual ./...
	git grep -lE '^#! ?/(usr/)?bin/(env )?(ba)?sh' | xargs shellcheck test/lab/guest-init
	$(RELEASE_TOOLS)/bin/actionlint

# Adds what is new to the listings in test/api.
api:
	go test ./test/api ./cmd/softverbs -run Held -update

test:
	go test ./...

# The packages whose goroutines share the most.
test-race:
	go test -race -short ./internal/device/... ./internal/link/udp/... ./internal/link/shm ./internal/nvme/... ./rdma ./nvmf

# The two packages left out only drive programs that are built without the detector.
test-race-long:
	go test -race -short $$(go list ./... | grep -vE '/test/(api|preload)$$')

# These need a running test/lab/linux-peer, named by SOFTVERBS_LAB, and skip without it.
test-lab:
	go test -count=1 -p 1 -timeout 15m ./test/interop ./test/probelab ./test/nvmflab

test-manual: all
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 ./test/manual

test-install: package
	packaging/check

ARM64_TEST = test/arm64/run go test -count=1 -short -vet=off -skip "$$(grep '^\w' test/arm64/skipped.txt | paste -sd '|')"
LARGE_PAGES = QEMU_PAGESIZE=65536

# What differs most on arm64: its assembly, the rings, signals, and the size of a page.
test-arm64: package-arm64
	test/arm64/run test/arm64/programs
	$(LARGE_PAGES) test/arm64/run test/arm64/programs
	$(LARGE_PAGES) $(ARM64_TEST) ./internal/wire ./internal/mr/dma ./internal/mr/pmem ./internal/link/shm
	$(ARM64_TEST) ./test/preload -run 'DataMoves|FastPath|SignalsAre|CompletionsAre'

test-arm64-long: test-arm64
	$(ARM64_TEST) -timeout 30m ./internal/mr/... ./internal/transport ./internal/cm
	$(ARM64_TEST) -timeout 30m ./test/preload -run 'CheckHonours|CheckReports|CheckWrites|Example|CallsFail'

# The real programs and NVMe-oF, on the profiles of real devices.
test-profiles: all
	for profile in cx7 rxe; do \
		go test ./nvmf -profile $$profile && \
		SOFTVERBS_TEST_PROGRAMS=1 SOFTVERBS_PROFILE=$$profile go test -count=1 ./test/programs -sleep-runs 10 \
			-run 'Pyverbs|ProgramsRun|Perftest|LibrariesRun|MPI|HPCC|UCX|ISER|Librpma|WorkWithSoftRoCE' || exit; \
	done

# Each mistake 20 times, and the real programs under the checker.
test-check: all
	go test -count=1 -timeout 30m ./test/preload -run CheckCatches -repeats 20
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 -timeout 30m ./test/programs -launcher check \
		-run 'ProgramsRun|Perftest|LibrariesRun|MPI|HPCC|UCX|ISER|Librpma'

# About 90 minutes.
test-long: test-race-long test-profiles test-check test-arm64-long
	go test -timeout 1h ./test/conformance -seeds 10000 -mutations 10000000 -full-size
	go test -timeout 1h ./cmd/softverbs -run 'Kills|Soak' -kills 200 -soak 20m
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 -timeout 1h ./test/programs -run 'Partition|Quorum' -patient -schedules 200
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 -timeout 1h ./test/programs -run AllToAll -ranks 200 -command-timeout 15m

FUZZTIME ?= 10m
fuzz:
	git grep -Eo '^func Fuzz\w+' -- '*_test.go' | sed 's/:func / /' | while read -r file target; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x || exit; \
	done

# UCX must stay off the real network. Root keeps its own user namespace, in order to reach the lab.
bench: all
	go build -o bin/speed ./test/speed
	unshare --net $$([ "$$(id -u)" = 0 ] || echo --map-root-user) sh -c 'ip link set lo up && bin/speed $(BENCH)'

clean:
	rm -rf bin lib dist
