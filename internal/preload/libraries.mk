# The preloaded libraries and their tests. Include this from the repository's root.

.PHONY: libraries test-programs

libraries:
	CC='$(CC)' CFLAGS='-Wall -Werror $(CFLAGS)' internal/preload/build-libraries lib

# Runs real programs under the library; .ci/install-programs installs them.
test-programs: libraries
	go build -o bin/softverbs ./cmd/softverbs
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 ./test/programs
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 ./test/programs -launcher check -run 'LibrariesRun$$|Librpma|Durable'
