/* Each of these defines a call that fails with EOPNOTSUPP, in one of the ways that the ABI has. */
#pragma once

#define UNSUPPORTED SV_REFUSE(EOPNOTSUPP, "softverbs doesn't have this")
#define NO_OBJECT(name) PUBLIC void *name(void) { return sv_pointer(UNSUPPORTED, NULL); }
#define NO_ERRNO(name) PUBLIC int name(void) { return sv_errno(UNSUPPORTED); }
/* The result is long, so that -1 is right for an ssize_t too. */
#define NO_STATUS(name) PUBLIC long name(void) { return sv_status(UNSUPPORTED); }
#define NO_RESULT(name) PUBLIC void name(void) { sv_errno(UNSUPPORTED); }
