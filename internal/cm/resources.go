package cm

// LimitToRequest lowers the READ depths of an accept to those that the peer's request gave, in both
// directions. The active side's QP takes whatever the reply says (cm_rep_handler, in Linux's cm.c),
// so its connection fails if that is more than its device allows.
func (id *ID) LimitToRequest(p Params) Params {
	p.InitiatorDepth = min(p.InitiatorDepth, id.path.InitiatorDepth)
	p.ResponderResources = min(p.ResponderResources, id.path.ResponderResources)
	return p
}
