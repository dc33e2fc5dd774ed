package main

// #include "host.h"
import "C"

// keep tells a leak checker that the library holds the object.
func (o *object) keep() { C.sv_host_keep(o.memory) }

// newOwnDomain makes a domain that the engine keeps for good, so that it is no leak of the program's.
func newOwnDomain(context *verbsContext) (*domain, error) {
	d, err := newDomain(context)
	if err == nil {
		d.keep()
		d.history.isEngines = true
	}
	return d, err
}
