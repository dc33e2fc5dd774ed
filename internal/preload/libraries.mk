# The drop-in library and its tests. Include this from the repository's root.

.PHONY: libraries test-programs lib/libsoftverbs-engine.so

libraries: lib/libsoftverbs.so lib/libsoftverbs-engine.so

lib/libsoftverbs.so: $(wildcard internal/preload/shim/*.c internal/preload/shim/*.h internal/preload/engine/*.h)
	mkdir -p lib
	$(CC) -O2 -g -Wall -Werror $(CFLAGS) -shared -fPIC -fvisibility=hidden -Iinternal/preload/engine \
		-Wl,-soname,libsoftverbs.so -o $@ internal/preload/shim/*.c -pthread -ldl

lib/libsoftverbs-engine.so:
	CGO_ENABLED=1 go build -buildmode=c-shared -o $@ ./internal/preload/engine
	rm -f lib/libsoftverbs-engine.h

# Runs real programs under the library; .ci/install-programs installs them.
test-programs: libraries
	go build -o bin/softverbs ./cmd/softverbs
	SOFTVERBS_TEST_PROGRAMS=1 go test -count=1 ./test/programs
