/* macOS may clear the register x18 at any moment, while on Linux code is free to use it. */
#ifndef CX_DIRECT_X18_H
#define CX_DIRECT_X18_H

#include "direct/plan.h"

/* Refuses a loaded aarch64 plan unless its code surely leaves x18 alone. */
cyxla_status cx_check_x18(cx_plan *plan);

#endif
