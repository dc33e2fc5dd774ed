#!/bin/sh
# Tests the ./relay in the current directory.
set -eu
SOFTVERBS_FABRIC=$(mktemp -d)
export SOFTVERBS_FABRIC
trap 'softverbs fabric power-cut 127.0.0.2; rm -r "$SOFTVERBS_FABRIC"' EXIT

# Every line arrives, and neither side misuses RDMA.
softverbs check --addr 127.0.0.2 -- ./relay receive 127.0.0.2 >received &
sleep 1
seq 100 | softverbs check --addr 127.0.0.3 -- ./relay send 127.0.0.2
wait $!
test "$(cat received)" = "$(seq -f 'received: %g' 100)"

# The sender fails if a partition loses a line.
softverbs run --addr 127.0.0.2 -- ./relay receive 127.0.0.2 >received &
sleep 1
partition_midway() {
	echo before
	timeout 30 sh -c 'until grep -q before received; do sleep 0.1; done'
	softverbs fabric partition 127.0.0.2 127.0.0.3
	echo after
}
if partition_midway | softverbs run --addr 127.0.0.3 -- ./relay send 127.0.0.2; then
	echo "the sender reported success for a line that was lost"
	exit 1
fi
test "$(cat received)" = "received: before"
echo passed
