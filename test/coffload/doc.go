// Package coffload runs the C example of NVMe-oF target offload against the C library.
package coffload
