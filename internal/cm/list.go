package cm

// Stage is how far an ID has come, numbered as Linux's rdma_cm_state.
type Stage uint8

// The stages. As on Linux, StageConnect covers both the handshake and the connection.
const (
	StageIdle         Stage = 0
	StageAddrResolved Stage = 2
	StageConnect      Stage = 5
	StageDisconnect   Stage = 6
	StageAddrBound    Stage = 7
	StageListen       Stage = 8
)

// Stage returns how far the ID has come.
func (id *ID) Stage() Stage {
	switch {
	case id.state == listening:
		return StageListen
	case id.state == ended:
		return StageDisconnect
	case id.state != idle:
		return StageConnect
	case id.remote.IsValid():
		return StageAddrResolved
	case id.local.IsValid():
		return StageAddrBound
	}
	return StageIdle
}

// OpenIDs returns the IDs that have not been closed, oldest first.
func (m *Manager) OpenIDs() (ids []*ID) {
	for entry := m.open.Front(); entry != nil; entry = entry.Next() {
		ids = append(ids, entry.Value.(*ID))
	}
	return ids
}
