// Package preload tests the preloaded library from C, as an unmodified program meets it. Each file
// in testdata holds named cases, and a table in a Go test says how each must end. The tests skip
// without a C compiler and the headers of libibverbs and librdmacm.
package preload
