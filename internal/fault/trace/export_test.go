package trace

// SetPID lets one process stand for several.
func (t *Tracer) SetPID(pid int) { t.pid = pid }
