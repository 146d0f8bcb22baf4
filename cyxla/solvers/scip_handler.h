/* SCIP's expression handler for convex functions. SCIP is not linked: its functions are given. */
#ifndef CX_SCIP_HANDLER_H
#define CX_SCIP_HANDLER_H

#include "tangents.h"

/* The name of the function of SCIP that has this index, or NULL beyond the last. */
const char *cx_scip_symbol(size_t index);

/* Gives that function's address. Give all, once, before anything else is called. */
void cx_scip_bind(size_t index, void (*address)(void));

/* Promises that the calling thread will look for a failure after it has solved this SCIP, and
 * forgets any earlier failure. NULL ends the promise. Returns the SCIP that was watched before. */
void *cx_scip_watch(void *scip);

/* Whether a SCIP_VAR is an original variable of a SCIP. */
bool cx_scip_owns(void *scip, void *variable);

/* Adds `function(variables) <= epigraph` to a SCIP that is building its problem, and turns its
 * symmetry handling off. Returns a SCIP_RETCODE, of which 1 is success. */
int cx_scip_constrain(void *scip, const cx_convex *function, void *const *variables,
                      void *epigraph);

#endif
