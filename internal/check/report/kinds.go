package report

import (
	"maps"
	"slices"
)

// Kind names a mistake, in reports and in suppressions.
type Kind string

// The kinds. docs/check.md describes each.
const (
	BufferChanged     Kind = "send-buffer-changed"
	BufferReleased    Kind = "buffer-released"
	UnpolledData      Kind = "unpolled-data"
	StaleRegistration Kind = "stale-registration"
	FreedMemory       Kind = "freed-memory"
	MissingFence      Kind = "missing-fence"
	ReadDepth         Kind = "read-depth"
	MissingFlush      Kind = "missing-flush"
	QueueFull         Kind = "queue-full"
	BadRequest        Kind = "bad-request"
	FailedRequest     Kind = "failed-request"
	CQOverrun         Kind = "cq-overrun"
	NoReceive         Kind = "no-receive"
	MissedEvent       Kind = "missed-event"
	NotArmed          Kind = "cq-not-armed"
	UnackedEvent      Kind = "unacknowledged-event"
	DestroyedObject   Kind = "destroyed-object"
	InheritedObject   Kind = "inherited-object"
	Leak              Kind = "leak"
	SmallCQ           Kind = "small-cq"
	LockedMemory      Kind = "locked-memory"
)

// Advice is what holds for every finding of a kind.
type Advice struct{ Summary, OnACard, Fix string }

var advice = map[Kind]Advice{
	BufferChanged: {
		"A buffer changed while a SEND or WRITE of it was outstanding",
		"It reads the buffer some time after the post, and again if it must resend, so the peer may get the new bytes.",
		"Leave the buffer alone until you have polled this request's completion or a later one of its queue, or send it inline.",
	},
	BufferReleased: {
		"A buffer was freed or deregistered while a request for it was outstanding",
		"It still reaches the old pages, which may belong to something else by then, or fails the request with a protection error.",
		"Poll the request's completion first, or move the QP to the error state or destroy it.",
	},
	UnpolledData: {
		"The program does not poll for data that has arrived",
		"The data usually appears soon after it arrives, but in no promised order until a completion has been polled.",
		"Signal the request, and poll its completion before you read the buffer.",
	},
	StaleRegistration: {
		"A key was used after its memory was unmapped, moved or discarded",
		"The request succeeds on the pages that were pinned at registration, which the program no longer sees, so data is silently lost.",
		"Deregister before the memory goes, and register again afterwards. A registration cache must hear of every way in which memory can go.",
	},
	FreedMemory: {
		"A key was used on memory that has been freed",
		"The request succeeds, and reads or overwrites whatever the allocator keeps there.",
		"Deregister before you free the memory, and make sure that no peer still uses the key.",
	},
	MissingFence: {
		"A request depends on an earlier READ or atomic, and has no fence",
		"It starts the later request without waiting for the earlier one's answer.",
		"Give the later request IBV_SEND_FENCE, or poll the earlier one's completion first.",
	},
	ReadDepth: {
		"A peer sent more READs and atomics at once than the QP takes",
		"It answers with a NAK, and both QPs fail with an invalid request error.",
		"Keep the requester's max_rd_atomic (initiator_depth) at or below the responder's max_dest_rd_atomic (responder_resources).",
	},
	MissingFlush: {
		"Persistent memory was written and not flushed",
		"The bytes may stay in a cache, and a power cut loses them even though later ones survive.",
		"Send a persistent FLUSH of the bytes before you commit them or disconnect.",
	},
	QueueFull: {
		"A request was posted to a full queue",
		"The post fails with ENOMEM. A request keeps its slot until its completion, or a later one, has been polled.",
		"Count what is outstanding, signal at least one request for each queue's worth, and poll before you post more.",
	},
	BadRequest: {
		"A request was refused when it was posted",
		"The post fails too, though perhaps with another errno.",
		"Keep to the sizes that ibv_create_qp returned and to the QP's state, and check the result of every post.",
	},
	FailedRequest: {
		"A request completed with an error",
		"It fails in the same way. Only wr_id, status, qp_num and vendor_err are defined in its completion.",
		"Remove the cause, on whichever side it lies. The side that posted the request must tell it from others by wr_id, never by opcode.",
	},
	CQOverrun: {
		"A completion queue overflowed",
		"The CQ and every QP that uses it fail, and only an asynchronous event says so.",
		"Make the CQ as deep as all the queues that complete on it.",
	},
	NoReceive: {
		"A message found no receive posted",
		"A reliable sender retries, for ever if its rnr_retry is 7. An unreliable message is dropped.",
		"Post receives before the peer can send, and one more for each that completes. Refill an SRQ at its limit event.",
	},
	MissedEvent: {
		"A CQ was armed while it held a completion, and not polled afterwards",
		"Only a completion that comes after ibv_req_notify_cq is sure to raise an event, so the program may sleep for ever.",
		"Poll the CQ once more after you arm it, and sleep only if it is empty.",
	},
	NotArmed: {
		"The program waits for an event from a CQ that is not armed",
		"No event comes, since each ibv_req_notify_cq gives at most one.",
		"Arm the CQ before the first wait, and again after each event.",
	},
	UnackedEvent: {
		"An object is being destroyed with events unacknowledged",
		"The call waits for ever.",
		"Acknowledge every event that you take, with ibv_ack_cq_events, ibv_ack_async_event or rdma_ack_cm_event.",
	},
	DestroyedObject: {
		"An object was used after it was destroyed",
		"The library follows pointers in freed memory, and crashes or corrupts another object.",
		"Destroy the object only once every thread has finished with it.",
	},
	InheritedObject: {
		"An object from before a fork was used in the child",
		"Linux refuses the child's calls, and the queues and registered pages stay the parent's.",
		"Fork before you set up RDMA, or open the device and make the objects again in the child.",
	},
	Leak: {
		"Objects were still open when the program ended",
		"The kernel frees them at exit, but a program that keeps running would run out of them.",
		"Destroy what you make.",
	},
	SmallCQ: {
		"A completion queue is smaller than the queues that complete on it",
		"When a QP fails, every outstanding request completes at once, signalled or not, and may overflow the CQ.",
		"Make the CQ as deep as all the queues that complete on it.",
	},
	LockedMemory: {
		"More memory is registered than may be locked",
		"Registered pages count against RLIMIT_MEMLOCK, and ibv_reg_mr fails with ENOMEM unless the process has CAP_IPC_LOCK.",
		"Raise 'ulimit -l' where the program runs (LimitMEMLOCK in systemd, --ulimit memlock in a container), or register less.",
	},
}

// Kinds returns every kind, in order.
func Kinds() []Kind { return slices.Sorted(maps.Keys(advice)) }

// Advice returns what is known of the kind, which is nothing for one that doesn't exist.
func (k Kind) Advice() Advice { return advice[k] }
