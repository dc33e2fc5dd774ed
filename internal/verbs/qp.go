package verbs

import (
	"fmt"
	"math/bits"
	"strings"
)

// QPKind is a QP's transport service, numbered as in libibverbs.
type QPKind uint8

// The services.
const (
	RC QPKind = 2
	UC QPKind = 3
	UD QPKind = 4
	// XRCSend and XRCReceive are the two ends of an extended reliable connection.
	XRCSend    QPKind = 9
	XRCReceive QPKind = 10
)

var kindNames = map[QPKind]string{RC: "RC", UC: "UC", UD: "UD", XRCSend: "XRC", XRCReceive: "XRC receive"}

// Reliable says whether the service acknowledges its requests.
func (k QPKind) Reliable() bool { return k != UC && k != UD }

func (k QPKind) String() string {
	if name, known := kindNames[k]; known {
		return name
	}
	return fmt.Sprintf("QP type %d", uint8(k))
}

// State is a QP's state, numbered as in libibverbs.
type State uint8

// The states.
const (
	Reset State = iota
	Init
	ReadyToReceive
	ReadyToSend
	Draining  // SQD: no new request starts
	SendError // SQE: the send queue of a UC or UD QP has failed
	Error
)

var stateNames = [...]string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}

func (s State) String() string {
	if s > Error {
		return fmt.Sprintf("state %d", uint8(s))
	}
	return stateNames[s]
}

// Mask says which of a QP's attributes to set, numbered as in libibverbs.
type Mask uint32

// The attributes. There are no alternate paths, rate limits or queue resizing, so their bits are
// refused.
const (
	SetState Mask = 1 << iota
	SetCurrentState
	SetNotifyDrained
	SetAccess
	SetPKeyIndex
	SetPort
	SetQKey
	SetDest
	SetMTU
	SetTimeout
	SetRetries
	SetRNRRetries
	SetReceivePSN
	SetInitiatorDepth
	_
	SetRNRTimer
	SetSendPSN
	SetResponderResources
	SetMigrationState
	_
	SetDestQP
)

var maskNames = strings.Fields(`STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU
	TIMEOUT RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC
	PATH_MIG_STATE CAP DEST_QPN`)

func (m Mask) String() string {
	var names []string
	for ; m != 0; m &= m - 1 {
		if bit := bits.TrailingZeros32(uint32(m)); bit < len(maskNames) {
			names = append(names, maskNames[bit])
		} else {
			names = append(names, fmt.Sprintf("bit %d", bit))
		}
	}
	return strings.Join(names, ", ")
}
