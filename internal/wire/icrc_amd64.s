#include "textflag.h"

// FOLD moves sum on by the distance that factors stands for, and adds next.
#define FOLD(factors, next, sum, scratch) \
	VPCLMULQDQ $0x00, factors, sum, scratch; \
	VPCLMULQDQ $0x11, factors, sum, sum;     \
	VPXOR      next, scratch, scratch;       \
	VPXOR      scratch, sum, sum

// TAKE128 reads the 128 bytes at SI+AX, and copies them to DI+AX unless DI is 0.
#define TAKE128(a, b, c, d, taken) \
	VMOVDQU (SI)(AX*1), a;   \
	VMOVDQU 32(SI)(AX*1), b; \
	VMOVDQU 64(SI)(AX*1), c; \
	VMOVDQU 96(SI)(AX*1), d; \
	TESTQ   DI, DI;          \
	JZ      taken;           \
	VMOVDQU a, (DI)(AX*1);   \
	VMOVDQU b, 32(DI)(AX*1); \
	VMOVDQU c, 64(DI)(AX*1); \
	VMOVDQU d, 96(DI)(AX*1); \
taken:                       \
	ADDQ    $128, AX

// TAKE16 does the same with 16 bytes.
#define TAKE16(a, taken) \
	VMOVDQU (SI)(AX*1), a; \
	TESTQ   DI, DI;        \
	JZ      taken;         \
	VMOVDQU a, (DI)(AX*1); \
taken:                     \
	ADDQ    $16, AX

// func fold(crc uint32, dst, src *byte, size int) uint32
TEXT ·fold(SB), NOSPLIT, $0-36
	MOVL    crc+0(FP), AX
	VMOVD   AX, X4
	MOVQ    dst+8(FP), DI
	MOVQ    src+16(FP), SI
	MOVQ    size+24(FP), CX
	XORL    AX, AX
	VMOVDQU ·foldConstants+32(SB), X10
	MOVQ    CX, DX
	ANDQ    $-128, DX
	JNZ     wide
	TAKE16(X0, tookFirst16)
	VPXOR   X4, X0, X0
	JMP     narrowLoop

wide:
	TAKE128(Y0, Y1, Y2, Y3, tookFirst128)
	VPXOR          Y4, Y0, Y0
	VBROADCASTI128 ·foldConstants+0(SB), Y9
	CMPQ           AX, DX
	JEQ            merge

	PCALIGN $32
wideLoop:
	TAKE128(Y4, Y5, Y6, Y7, took128)
	FOLD(Y9, Y4, Y0, Y8)
	FOLD(Y9, Y5, Y1, Y8)
	FOLD(Y9, Y6, Y2, Y8)
	FOLD(Y9, Y7, Y3, Y8)
	CMPQ AX, DX
	JNE  wideLoop

merge:
	VBROADCASTI128 ·foldConstants+16(SB), Y9
	FOLD(Y9, Y1, Y0, Y8)
	FOLD(Y9, Y2, Y0, Y8)
	FOLD(Y9, Y3, Y0, Y8)
	VEXTRACTI128   $1, Y0, X1
	FOLD(X10, X1, X0, X8)
	VZEROUPPER

narrowLoop:
	CMPQ AX, CX
	JEQ  reduce
	TAKE16(X1, took16)
	FOLD(X10, X1, X0, X8)
	JMP  narrowLoop

reduce:
	// From 128 bits to 96, to 64, and by Barrett's method to 32.
	VPCMPEQD   X3, X3, X3
	VPSRLQ     $32, X3, X3
	VPCLMULQDQ $0x10, X10, X0, X1
	VPSRLDQ    $8, X0, X0
	VPXOR      X1, X0, X0
	VPAND      X3, X0, X1
	VPCLMULQDQ $0x00, ·foldConstants+48(SB), X1, X1
	VPSRLDQ    $4, X0, X0
	VPXOR      X1, X0, X0
	VPAND      X3, X0, X1
	VPCLMULQDQ $0x00, ·foldConstants+64(SB), X1, X1
	VPAND      X3, X1, X1
	VPCLMULQDQ $0x10, ·foldConstants+64(SB), X1, X1
	VPXOR      X1, X0, X0
	VPEXTRD    $1, X0, AX
	MOVL       AX, ret+32(FP)
	RET

// func hasVPCLMULQDQ() bool
TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
