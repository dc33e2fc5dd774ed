package engine

import "github.com/softverbs/softverbs/internal/monitor"

func (d *Device) describe() monitor.Device {
	d.Lock()
	defer d.Unlock()
	info := d.Info()
	described := monitor.Device{
		Addr: info.Addr.String(), UDPPort: info.Port, Profile: d.Caps.Profile,
		Keys: d.NIC.Keys.Keys(), QPs: []monitor.QP{}, Counters: d.Counters.Snapshot(),
	}
	for _, qp := range d.NIC.QPs() {
		one := monitor.QP{Number: qp.Number(), Type: qp.Kind().String(), State: qp.State().String()}
		one.Sends, one.Receives = qp.Outstanding()
		if a := qp.Query(); !a.Dest.IP().IsUnspecified() {
			one.Peer, one.PeerQP = a.Dest.IP().String(), a.DestQP
		}
		if cause := qp.Cause(); cause != nil {
			one.Error = cause.Error()
		}
		described.QPs = append(described.QPs, one)
	}
	return described
}
