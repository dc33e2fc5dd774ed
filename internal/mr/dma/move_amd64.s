#include "textflag.h"

// func moveVectors(dst, src *byte, size int)
TEXT ·moveVectors(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ size+16(FP), CX

	// The first and last blocks may overlap the aligned ones between them.
	VMOVDQU (SI), Y0
	VMOVDQU Y0, (DI)
	LEAQ    -128(DI)(CX*1), R8
	SUBQ    DI, SI
	ADDQ    $32, DI
	ANDQ    $-32, DI
	JMP     test

loop:
	VMOVDQU (DI)(SI*1), Y0
	VMOVDQU 32(DI)(SI*1), Y1
	VMOVDQU 64(DI)(SI*1), Y2
	VMOVDQU 96(DI)(SI*1), Y3
	VMOVDQA Y0, (DI)
	VMOVDQA Y1, 32(DI)
	VMOVDQA Y2, 64(DI)
	VMOVDQA Y3, 96(DI)
	ADDQ    $128, DI

test:
	CMPQ DI, R8
	JB   loop

	VMOVDQU (R8)(SI*1), Y0
	VMOVDQU 32(R8)(SI*1), Y1
	VMOVDQU 64(R8)(SI*1), Y2
	VMOVDQU 96(R8)(SI*1), Y3
	VMOVDQU Y0, (R8)
	VMOVDQU Y1, 32(R8)
	VMOVDQU Y2, 64(R8)
	VMOVDQU Y3, 96(R8)
	VZEROUPPER
	RET

// func streamVectors(dst, src *byte, size int)
TEXT ·streamVectors(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ size+16(FP), CX

line:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	ADDQ     $64, SI
	ADDQ     $64, DI
	SUBQ     $64, CX
	JNZ      line

	SFENCE
	VZEROUPPER
	RET
