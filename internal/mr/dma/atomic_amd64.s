#include "textflag.h"

// func fetchAdd(word *uint64, delta uint64) uint64
TEXT ·fetchAdd(SB), NOSPLIT, $0-24
	MOVQ word+0(FP), BX
	MOVQ delta+8(FP), AX
	LOCK
	XADDQ AX, (BX)
	MOVQ AX, ret+16(FP)
	RET

// func compareSwap(word *uint64, compare, swap uint64) uint64
TEXT ·compareSwap(SB), NOSPLIT, $0-32
	MOVQ word+0(FP), BX
	MOVQ compare+8(FP), AX
	MOVQ swap+16(FP), CX
	LOCK
	CMPXCHGQ CX, (BX)
	MOVQ AX, ret+24(FP)
	RET

// func store(word *uint64, value uint64)
TEXT ·store(SB), NOSPLIT, $0-16
	MOVQ word+0(FP), BX
	MOVQ value+8(FP), AX
	SFENCE
	MOVQ AX, (BX)
	RET

// func storeFence()
TEXT ·storeFence(SB), NOSPLIT, $0-0
	SFENCE
	RET
