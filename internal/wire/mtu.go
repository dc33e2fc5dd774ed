package wire

// IsMTU says whether a path MTU can have this many bytes.
func IsMTU(bytes int) bool { return bytes >= MinMTU && bytes <= MaxMTU && bytes&(bytes-1) == 0 }
