package wire

// AppendManagementHeader encodes the transport headers of a datagram from QP 1 to QP 1 onto b.
func AppendManagementHeader(b []byte) []byte {
	b = BTHFields{Opcode: UD | SendOnly, DestQP: ManagementQP}.Append(b)
	return AppendDETH(b, ManagementQKey, ManagementQP)
}
