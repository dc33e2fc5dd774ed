// Package interop tests softverbs against Linux's Soft-RoCE (rxe) and its connection manager.
package interop
