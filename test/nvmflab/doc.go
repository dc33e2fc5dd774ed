// Package nvmflab tests NVMe over Fabrics against Linux's own host and target. It needs the peer
// that package lab describes.
package nvmflab
