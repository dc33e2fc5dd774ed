package cm

import (
	"net/netip"
	"time"
)

// openIDs returns the IDs that are not closed, oldest first.
func (m *Manager) openIDs() (ids []*ID) {
	for entry := m.open.Front(); entry != nil; entry = entry.Next() {
		ids = append(ids, entry.Value.(*ID))
	}
	return ids
}

// CloseAll closes every ID, as Linux does when a process exits.
func (m *Manager) CloseAll(now time.Duration) {
	for _, id := range m.openIDs() {
		id.Close(now)
	}
}

// AddressRemoved gives AddressChanged to the IDs that use an address which the device has lost.
func (m *Manager) AddressRemoved(addr netip.Addr) {
	for _, id := range m.openIDs() {
		if id.state != ended && (id.local.Addr() == addr || id.path.Source == addr) {
			id.emit(Event{Kind: AddressChanged})
		}
	}
	m.deliver()
}

// DeviceRemoved ends every ID, without a word to its peer, and gives it DeviceRemoved.
func (m *Manager) DeviceRemoved(now time.Duration, cause error) {
	for _, id := range m.openIDs() {
		switch id.state {
		case idle, listening, ended:
			id.state = ended
		default:
			id.end(now)
		}
		id.outcome = DeviceRemoved
		id.cause = cause
		id.emit(Event{Kind: DeviceRemoved, Err: cause})
	}
	m.deliver()
}
