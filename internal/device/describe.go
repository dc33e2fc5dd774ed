package device

import (
	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/transport"
)

func (d *Device) describe() monitor.Device {
	d.Lock()
	defer d.Unlock()
	first := d.First()
	info := first.Info()
	described := monitor.Device{
		Addr: first.Port.Addr().String(), UDPPort: info.Port, Profile: first.Caps.Profile,
		Keys: first.NIC.Keys.Keys(), QPs: []monitor.QP{}, Counters: d.Counters(),
	}
	for _, shard := range d.shards {
		for _, qp := range shard.NIC.QPs() {
			described.QPs = append(described.QPs, describeQP(qp))
		}
	}
	return described
}

func describeQP(qp *transport.QP) monitor.QP {
	described := monitor.QP{Number: uint32(qp.Number()), Type: qp.Kind().String(), State: qp.State().String()}
	described.Sends, described.Receives = qp.Outstanding()
	if a := qp.Query(); !a.Dest.IP().IsUnspecified() {
		described.Peer = a.Dest.IP().String()
		described.PeerQP = uint32(a.DestQP)
	}
	if cause := qp.Cause(); cause != nil {
		described.Error = cause.Error()
	}
	return described
}
