//go:build engine

#include "textflag.h"

// The table is struct runtime_symbols in shim/runtime.c.
DATA symbols<>+0(SB)/8, $_rt0_amd64_linux_lib(SB)
DATA symbols<>+8(SB)/8, $runtime·sigtable(SB)
DATA symbols<>+16(SB)/8, $runtime·epfd(SB)
DATA symbols<>+24(SB)/8, $runtime·netpollEventFd(SB)
DATA symbols<>+32(SB)/8, $runtime·netpollInited(SB)
GLOBL symbols<>(SB), NOPTR, $40

// C calls this, and gets the table's address.
TEXT softverbs_entry(SB), NOSPLIT|NOFRAME, $0
	LEAQ	symbols<>(SB), AX
	RET
