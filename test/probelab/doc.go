// Package probelab tests softverbs probe and its C half against Linux's Soft-RoCE.
package probelab
