package main

// #include "host.h"
import "C"

// newOwnDomain makes a domain that the engine keeps for good, so that it is no leak of the program's.
func newOwnDomain(context *verbsContext) (*domain, error) {
	d, err := newDomain(context)
	if err == nil {
		C.sv_host_keep(d.memory)
	}
	return d, err
}
