package nvmf

// SubsystemStats is what a subsystem has and has done. The device's counters say how much of that
// was offloaded.
type SubsystemStats struct {
	// NQN is the one that was given, or that the target made.
	NQN string
	// Offloaded says that the device serves its Read, Write and Flush commands.
	Offloaded bool
	// Controllers is how many hosts are connected now.
	Controllers int
	// Namespaces is in order of ID.
	Namespaces []NamespaceStats
}

// NamespaceStats counts what a namespace has done since the target opened it.
type NamespaceStats struct {
	NamespaceInfo
	// Reads and Writes count the commands that succeeded.
	Reads, Writes uint64
	// BytesRead and BytesWritten count their data, without metadata.
	BytesRead, BytesWritten uint64
	// MediaErrors counts the commands that failed on storage or on a check.
	MediaErrors uint64
}

// Stats describes the subsystems, in the order of the options.
func (t *Target) Stats() []SubsystemStats {
	controllers := map[*subsystem]int{}
	t.mu.Lock()
	for _, c := range t.controllers {
		controllers[c.subsystem]++
	}
	t.mu.Unlock()
	all := make([]SubsystemStats, len(t.subsystems))
	for i, s := range t.subsystems {
		all[i] = SubsystemStats{NQN: s.nqn, Offloaded: s.offload != nil, Controllers: controllers[s]}
		for _, id := range s.drive.inner.IDs() {
			namespace := s.drive.inner.Namespace(id)
			u := namespace.Usage()
			all[i].Namespaces = append(all[i].Namespaces,
				NamespaceStats{describe(id, namespace.Info()), u.Reads, u.Writes, u.BytesRead, u.BytesWritten, u.MediaErrors})
		}
	}
	return all
}
