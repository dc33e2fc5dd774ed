package transport

import (
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// pendingFlush is a persistent FLUSH whose sync is running.
type pendingFlush struct {
	key   wire.Key
	store mr.Store
}

func validFlush(placement wire.Placement, selectivity wire.Selectivity) bool {
	return placement != 0 && placement <= wire.PlaceGlobal|wire.PlacePersistent && selectivity <= wire.SelectRegion
}

func flushRights(placement wire.Placement) verbs.Access {
	return verbs.Access(placement) * verbs.FlushGlobal // the two sets have their bits in the same order
}

func (n *NIC) flushRights() (rights verbs.Access) {
	if n.Caps.FlushGlobal {
		rights |= verbs.FlushGlobal
	}
	if n.Caps.FlushPersistent {
		rights |= verbs.FlushPersistent
	}
	return rights
}

func (qp *QP) executeFlush(p *link.Packet) *nak {
	n, r, feth := qp.nic, &qp.resp, p.Data.FETH()
	if !validFlush(feth.Placement(), feth.Selectivity()) {
		return invalidRequest("placement type %d or selectivity %d is unknown", feth.Placement(), feth.Selectivity())
	}
	need := flushRights(feth.Placement())
	if missing := need &^ n.flushRights(); missing != 0 {
		return invalidRequest("profile %s lacks %v", n.Caps.Profile, missing)
	}
	if failure := qp.checkRight(need); failure != nil {
		return failure
	}
	view, err := qp.flushedRange(p.Data.RETH(), feth.Selectivity(), need)
	if err != nil {
		return accessError(err)
	}
	// Earlier requests have been placed already, so visibility needs nothing more.
	if need&verbs.FlushPersistent == 0 || view.Len() == 0 {
		qp.sendEmptyResponse(qp.saveResponse(wire.Flush, 0))
		return nil
	}
	flush := &pendingFlush{view.Key().Value(), view.Store()}
	r.flush = flush
	n.Counters.Inc(stats.Syncs)
	n.Host.Sync(flush.store, view.Bytes(), func(err error) { qp.finishFlush(flush, err) })
	return nil
}

func (qp *QP) flushedRange(reth wire.RETH, selectivity wire.Selectivity, need verbs.Access) (mr.View, error) {
	if selectivity == wire.SelectRange {
		return qp.pd.Remote(reth.RKey(), qp.number, reth.Address(), uint64(reth.Length()), need)
	}
	key, err := qp.pd.RemoteKey(reth.RKey(), qp.number, need)
	if err != nil {
		return mr.View{}, err
	}
	return key.All(), nil
}

func (qp *QP) finishFlush(flush *pendingFlush, err error) {
	r := &qp.resp
	if r.flush != flush {
		return // the QP has been stopped since
	}
	r.flush = nil
	// If the region went during the sync, its addresses may have held something else by then.
	key, gone := qp.pd.RemoteKey(flush.key, qp.number, verbs.FlushPersistent)
	switch {
	case gone != nil:
		qp.sendNak(wire.Flush, r.expected, accessError(gone))
	case key.All().Store() != flush.store:
		qp.sendNak(wire.Flush, r.expected, invalidRequest("key %#x was registered again during the sync", flush.key))
	case err != nil:
		qp.nic.Counters.Inc(stats.SyncErrors)
		qp.sendNak(wire.Flush, r.expected, &nak{syndrome: wire.NakOperation, cause: err})
	default:
		qp.sendEmptyResponse(qp.saveResponse(wire.Flush, 0))
		qp.runDeferred()
	}
}
