/* From a plan's bytes to a program for the direct engine. */
#ifndef CX_DIRECT_LOAD_H
#define CX_DIRECT_LOAD_H

#include "executable.h"

/* Gives an executable, which has its signature, this plan for a program. CYXLA_UNSUPPORTED and
 * CYXLA_NOT_FOUND mean that the plan may be sound, but cannot run here. */
cyxla_status cx_plan_load(cx_reader bytes, cyxla_executable *executable);

/* Whether its code is for another architecture. */
bool cx_plan_is_foreign(cx_reader bytes);

#endif
