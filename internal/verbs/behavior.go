package verbs

// Behavior is how a device acts where devices differ. Its zero value is the default profile's, which
// follows the specification and is otherwise lenient. docs/profiles.md gives each item's source.
type Behavior struct {
	// FreeSlotsAtPoll keeps a request's place in its queue until the program has polled its
	// completion, or for an unsignalled request a later one.
	FreeSlotsAtPoll bool
	// EventOnArm raises the event at once when a CQ is armed while it holds completions.
	EventOnArm bool
	// ErrorCompletions says what an error completion has in the fields that are not defined for it.
	ErrorCompletions ErrorFields
	// QueueRounding says whose rules enlarge the queues that a program asks for.
	QueueRounding Rounding
	// EnforceReadDepth sends a NAK for a READ or an atomic that finds all responder resources in use.
	EnforceReadDepth bool
	// LateLkeyCheck checks the local memory of a READ or an atomic only when the response arrives.
	LateLkeyCheck bool
	// LongDatagrams says what happens to a UD message that is longer than its receive.
	LongDatagrams LongDatagram
	// DiscardOversizeDatagrams completes a UD SEND that is longer than the MTU, and sends nothing.
	DiscardOversizeDatagrams bool
	// InvalidateOnAnyQP lets a type 2 window be invalidated through a QP that it is not bound to.
	InvalidateOnAnyQP bool
	// OversizeIsENOMEM makes ENOMEM, not EINVAL, the error for a send request with too many scatter
	// entries or too much inline data.
	OversizeIsENOMEM bool
	// EarlySendIsENOMEM does the same for ibv_post_send before RTS.
	EarlySendIsENOMEM bool
	// CheckAtomicAlignment refuses a misaligned atomic when it is posted.
	CheckAtomicAlignment bool
	// FlushLocalErrors completes a request that fails before it is sent as Flushed, and moves any kind
	// of QP to Error.
	FlushLocalErrors bool
	// BadReceiveIsOperationError reports a receive that is too short, or whose memory is bad, as an
	// operation error at both ends.
	BadReceiveIsOperationError bool
	// NoResponderEvents raises no event when a QP fails for a request that it can't execute.
	NoResponderEvents bool
	// OverrunSparesQP leaves a QP working when a full CQ loses its completion.
	OverrunSparesQP bool
	// LooseAttributes takes a QP's counts and indexes when they are out of range, but no unknown right.
	LooseAttributes bool
	// KeepIdleConnections ends no connection because its peer has fallen silent. Only a request's
	// timeout then shows a partition or a power cut.
	KeepIdleConnections bool

	// CountMemlock counts registered pages against RLIMIT_MEMLOCK.
	CountMemlock bool
	// CardGIDOrder lists the link-local GID first, and each GID as RoCE v1 before it lists it as v2.
	CardGIDOrder bool

	// Mlx5dv gives C programs libmlx5's indirect and signature keys.
	Mlx5dv bool

	// These calls are missing from the device's provider in rdma-core, so only C programs lack them.
	NoExtendedCQs, NoExtendedQPs, NoQueryQP        bool
	NoThreadDomains, NoParentDomains, NoAllocators bool
	NoSolicitedArm, NoAtomicPosts                  bool
}

// ErrorFields says what an error completion holds besides its ID, status and QP number.
type ErrorFields uint8

// The kinds of error completion.
const (
	FieldsWithOpcode ErrorFields = iota // the opcode of the request
	FieldsZeroed
	FieldsUntouched // in C, whatever the program's struct held before
	FieldsJunk      // in C, values that mislead a program that reads them
)

// LongDatagram says what happens to a UD message that is longer than its receive.
type LongDatagram uint8

// The outcomes. The QP carries on after each.
const (
	DatagramDropped     LongDatagram = iota // the receive stays posted
	DatagramLengthError                     // the receive completes with LocalLengthError
	DatagramErrorOnSRQ                      // an SRQ's receive completes with RemoteInvalidRequest; another stays posted
)

func (*ErrorFields) choices() []string  { return []string{"opcode", "zeroed", "untouched", "junk"} }
func (*LongDatagram) choices() []string { return []string{"drop", "length-error", "error-on-srq"} }
func (*Rounding) choices() []string     { return []string{"none", "mlx5", "rxe", "mana"} }

func (e *ErrorFields) index() *uint8  { return (*uint8)(e) }
func (l *LongDatagram) index() *uint8 { return (*uint8)(l) }
func (r *Rounding) index() *uint8     { return (*uint8)(r) }

var behaviorFields = []Field{
	{"free_slots_at_poll", "polling frees a queue's slots", false, func(c *Caps) any { return &c.Behavior.FreeSlotsAtPoll }},
	{"event_on_arm", "arming a CQ with completions raises an event", false, func(c *Caps) any { return &c.Behavior.EventOnArm }},
	{"error_completions", "an error completion's other fields", false, func(c *Caps) any { return &c.Behavior.ErrorCompletions }},
	{"queue_rounding", "how queue sizes round up", false, func(c *Caps) any { return &c.Behavior.QueueRounding }},
	{"enforce_read_depth", "too many READs at once get a NAK", false, func(c *Caps) any { return &c.Behavior.EnforceReadDepth }},
	{"late_lkey_check", "a READ's lkey is checked at the response", false, func(c *Caps) any { return &c.Behavior.LateLkeyCheck }},
	{"long_datagrams", "a datagram longer than its receive", false, func(c *Caps) any { return &c.Behavior.LongDatagrams }},
	{"discard_oversize_datagrams", "a datagram above the MTU is no error", false, func(c *Caps) any { return &c.Behavior.DiscardOversizeDatagrams }},
	{"invalidate_on_any_qp", "any QP can invalidate a window", false, func(c *Caps) any { return &c.Behavior.InvalidateOnAnyQP }},
	{"oversize_is_enomem", "an oversize send request is ENOMEM", false, func(c *Caps) any { return &c.Behavior.OversizeIsENOMEM }},
	{"early_send_is_enomem", "ibv_post_send before RTS is ENOMEM", false, func(c *Caps) any { return &c.Behavior.EarlySendIsENOMEM }},
	{"check_atomic_alignment", "posting checks an atomic's alignment", false, func(c *Caps) any { return &c.Behavior.CheckAtomicAlignment }},
	{"flush_local_errors", "a local error completes as flushed", false, func(c *Caps) any { return &c.Behavior.FlushLocalErrors }},
	{"bad_receive_is_operation_error", "a bad receive is an operation error", false, func(c *Caps) any { return &c.Behavior.BadReceiveIsOperationError }},
	{"no_responder_events", "a failing responder raises no event", false, func(c *Caps) any { return &c.Behavior.NoResponderEvents }},
	{"overrun_spares_qp", "a CQ overrun leaves its QPs alone", false, func(c *Caps) any { return &c.Behavior.OverrunSparesQP }},
	{"loose_attributes", "a QP's attributes may be out of range", false, func(c *Caps) any { return &c.Behavior.LooseAttributes }},
	{"keep_idle_connections", "an idle connection outlasts a silent peer", false, func(c *Caps) any { return &c.Behavior.KeepIdleConnections }},
	{"count_memlock", "regions count against RLIMIT_MEMLOCK", false, func(c *Caps) any { return &c.Behavior.CountMemlock }},
	{"card_gid_order", "link-local and RoCE v1 GIDs come first", false, func(c *Caps) any { return &c.Behavior.CardGIDOrder }},
	{"mlx5dv", "the provider has mlx5dv's keys", false, func(c *Caps) any { return &c.Behavior.Mlx5dv }},
	{"no_extended_cqs", "the provider lacks ibv_create_cq_ex", false, func(c *Caps) any { return &c.Behavior.NoExtendedCQs }},
	{"no_extended_qps", "the provider lacks the ibv_wr calls", false, func(c *Caps) any { return &c.Behavior.NoExtendedQPs }},
	{"no_query_qp", "the provider lacks ibv_query_qp", false, func(c *Caps) any { return &c.Behavior.NoQueryQP }},
	{"no_thread_domains", "the provider lacks thread domains", false, func(c *Caps) any { return &c.Behavior.NoThreadDomains }},
	{"no_parent_domains", "the provider lacks parent domains", false, func(c *Caps) any { return &c.Behavior.NoParentDomains }},
	{"no_allocators", "its parent domains take no allocator", false, func(c *Caps) any { return &c.Behavior.NoAllocators }},
	{"no_solicited_arm", "it can't arm for solicited events", false, func(c *Caps) any { return &c.Behavior.NoSolicitedArm }},
	{"no_atomic_posts", "it can't post atomics", false, func(c *Caps) any { return &c.Behavior.NoAtomicPosts }},
}
