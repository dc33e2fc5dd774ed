package device

import (
	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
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

func (d *Device) resources() (all []monitor.Resource) {
	d.Lock()
	defer d.Unlock()
	for _, shard := range d.shards {
		for _, qp := range shard.NIC.QPs() {
			a := qp.Query()
			all = append(all, monitor.Resource{
				Kind: monitor.KindQP, Number: uint32(qp.Number()), Type: uint8(qp.Kind()), State: uint8(qp.State()),
				QP: uint32(a.DestQP), SendPSN: uint32(a.SendPSN), ReceivePSN: uint32(a.ReceivePSN),
			})
		}
	}
	for number, id := range d.First().CM.OpenIDs() {
		path := id.Path()
		all = append(all, monitor.Resource{
			Kind: monitor.KindCMID, Number: uint32(number), Type: uint8(verbs.RC) + uint8(path.Type), State: uint8(id.Stage()),
			QP: uint32(path.LocalQPN), PortSpace: uint16(id.Space()), Local: id.Local(), Remote: id.Remote(),
		})
	}
	if d.ListObjects != nil {
		return d.ListObjects(all)
	}
	return all
}

// RecordCounters leaves the device's counts in a directory, where monitor.Totals finds them after
// the process has ended. It needs every lock.
func (d *Device) RecordCounters(directory string) error {
	return monitor.Record(directory, d.monitorName, d.First().Port.Addr(), d.Counters())
}

// Answer describes the device to a `softverbs stat` that has reached it by another socket than its own.
func (d *Device) Answer(socket int) { monitor.Answer(socket, d.describe(), d.resources) }
