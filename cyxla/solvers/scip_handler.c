/* The handler tells SCIP no curvature, so that every cut comes from `estimate`, which copes with
 * points outside the function's domain and checks each tangent against the earlier ones. */
#include "scip_handler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct scip scip;
typedef struct scip_expression expression;
typedef struct scip_handler handler;
typedef void (*callback)(void);
typedef int retcode;
typedef unsigned scip_bool;
typedef struct {
  double lower, upper;
} interval;

enum { OKAY = 1, ERROR = 0, NO_MEMORY = -1 };
enum { SAMPLES = 16 };
static const double INVALID = 1e99, UNBOUNDED = 1e300, WIDEST = 1e15;
static const char NAME[] = "cyxla", SYMMETRY[] = "misc/usesymmetry";

#define FUNCTIONS(F) \
  F(retcode, SCIPaddCons, scip *, void *) \
  F(retcode, SCIPaddLinearVarNonlinear, scip *, void *, void *, double) \
  F(int, SCIPcompareExpr, scip *, expression *, expression *) \
  F(retcode, SCIPcreateConsBasicNonlinear, scip *, void **, const char *, expression *, double, \
    double) \
  F(retcode, SCIPcreateExpr, scip *, expression **, handler *, void *, int, expression **, \
    callback, void *) \
  F(retcode, SCIPcreateExprVar, scip *, expression **, void *, callback, void *) \
  F(interval, SCIPexprGetActivity, expression *) \
  F(expression **, SCIPexprGetChildren, expression *) \
  F(cx_tangents *, SCIPexprGetData, expression *) \
  F(double, SCIPexprGetDot, expression *) \
  F(double, SCIPexprGetEvalValue, expression *) \
  F(void, SCIPexprSetData, expression *, void *) \
  F(void, SCIPexprhdlrSetCompare, handler *, callback) \
  F(void, SCIPexprhdlrSetCopyFreeData, handler *, callback, callback) \
  F(void, SCIPexprhdlrSetCopyFreeHdlr, handler *, callback, callback) \
  F(void, SCIPexprhdlrSetDiff, handler *, callback, callback, callback) \
  F(void, SCIPexprhdlrSetEstimate, handler *, callback, callback) \
  F(void, SCIPexprhdlrSetHash, handler *, callback) \
  F(void, SCIPexprhdlrSetIntEval, handler *, callback) \
  F(handler *, SCIPfindExprhdlr, scip *, const char *) \
  F(retcode, SCIPfixParam, scip *, const char *) \
  F(int, SCIPgetNOrigVars, scip *) \
  F(void **, SCIPgetOrigVars, scip *) \
  F(retcode, SCIPincludeExprhdlr, scip *, handler **, const char *, const char *, unsigned, \
    callback, void *) \
  F(double, SCIPinfinity, scip *) \
  F(void, SCIPmessagePrintError, const char *, ...) \
  F(retcode, SCIPreleaseCons, scip *, void **) \
  F(retcode, SCIPreleaseExpr, scip *, expression **) \
  F(retcode, SCIPsetIntParam, scip *, const char *, int) \
  F(retcode, SCIPunfixParam, scip *, const char *) \
  F(int, SCIPvarGetProbindex, void *)

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
FUNCTIONS(DECLARE)

#define LIST(result, name, ...) {#name, &name},
static const struct {
  const char *name;
  void *slot;
} symbols[] = {FUNCTIONS(LIST){NULL, NULL}};

const char *cx_scip_symbol(size_t index) { return symbols[index].name; }

void cx_scip_bind(size_t index, callback address) {
  memcpy(symbols[index].slot, &address, sizeof address);
}

#define TRY(call) \
  do { \
    retcode code = (call); \
    if (code != OKAY) return code; \
  } while (0)
#define UNUSED __attribute__((unused))

static retcode fail(void) {
  SCIPmessagePrintError("%s\n", cx_tangents_failure(false));
  return ERROR;
}

static double valid(double value) { return isfinite(value) ? value : INVALID; }

/* The expression's function, evaluated at the values of its children; NULL after a failure. */
static cx_tangents *at_children(expression *node) {
  cx_tangents *self = SCIPexprGetData(node);
  expression **children = SCIPexprGetChildren(node);
  for (size_t index = 0; index < self->size; index++)
    self->point[index] = SCIPexprGetEvalValue(children[index]);
  return cx_tangents_evaluate(self) ? self : NULL;
}

static retcode evaluate(UNUSED scip *model, expression *node, double *value, UNUSED void *at) {
  cx_tangents *self = at_children(node);
  if (!self) return fail();
  *value = valid(self->result[0]);
  return OKAY;
}

static retcode differentiate(UNUSED scip *model, expression *node, int child, double *slope) {
  cx_tangents *self = at_children(node);
  if (!self) return fail();
  *slope = valid(self->result[1 + child]);
  return OKAY;
}

static retcode differentiate_along(UNUSED scip *model, expression *node, double *slope,
                                   UNUSED void *direction) {
  cx_tangents *self = at_children(node);
  if (!self) return fail();
  expression **children = SCIPexprGetChildren(node);
  double sum = 0;
  for (size_t index = 0; index < self->size; index++)
    sum += self->result[1 + index] * SCIPexprGetDot(children[index]);
  *slope = valid(sum);
  return OKAY;
}

/* No cut excludes a point outside the domain, so SCIP must be told when it has fixed one. */
static retcode enclose(UNUSED scip *model, expression *node, interval *range, UNUSED callback find,
                       UNUSED void *data) {
  cx_tangents *self = SCIPexprGetData(node);
  expression **children = SCIPexprGetChildren(node);
  *range = (interval){-UNBOUNDED, UNBOUNDED};
  for (size_t index = 0; index < self->size; index++) {
    interval child = SCIPexprGetActivity(children[index]);
    if (child.lower != child.upper) return OKAY;
    self->point[index] = child.lower;
  }
  if (!cx_tangents_evaluate(self)) return fail();
  if (!isfinite(self->result[0])) *range = (interval){1, -1};
  return OKAY;
}

static retcode estimate(UNUSED scip *model, expression *node, UNUSED interval *local,
                        interval *global, double *point, scip_bool from_above, double target,
                        double *slopes, double *constant, scip_bool *is_local, scip_bool *success,
                        scip_bool *gains_from_branching) {
  cx_tangents *self = SCIPexprGetData(node);
  *success = !from_above;
  if (from_above) return OKAY;
  for (size_t index = 0; index < self->size; index++) /* the declaration holds within the bounds */
    self->point[index] = fmin(fmax(point[index], global[index].lower), global[index].upper);
  if (!cx_tangents_find(self, target, slopes, constant)) return fail();
  *is_local = false;
  *success = !self->missed; /* SCIP would add that cut for ever, where it should branch */
  for (size_t index = 0; index < self->size; index++) gains_from_branching[index] = self->missed;
  return OKAY;
}

/* The bounds may have been widened since the curvature was checked. */
static bool sample(cx_tangents *self, const interval *bounds, double *slopes) {
  double constant;
  uint64_t random = 1;
  for (int draw = 0; draw < SAMPLES; draw++) {
    for (size_t index = 0; index < self->size; index++) {
      random = random * 6364136223846793005u + 1442695040888963407u;
      double lower = bounds[index].lower, width = bounds[index].upper - lower;
      self->point[index] = width < WIDEST ? lower + width * ldexp((double)(random >> 11), -53)
                                          : self->function.anchor[index];
    }
    if (!cx_tangents_find(self, INFINITY, slopes, &constant)) return false;
  }
  return true;
}

/* One tangent bounds the first LP, since the variables are bounded. */
static retcode estimate_first(UNUSED scip *model, expression *node, interval *bounds,
                              scip_bool from_above, double **slopes, double *constants,
                              int *count) {
  cx_tangents *self = SCIPexprGetData(node);
  *count = !from_above;
  if (from_above) return OKAY;
  if (!sample(self, bounds, *slopes)) return fail();
  memcpy(self->point, self->function.anchor, self->size * sizeof(double));
  return cx_tangents_find(self, -INFINITY, *slopes, constants) ? OKAY : fail();
}

static int compare(scip *model, expression *first, expression *second) {
  const cx_tangents *a = SCIPexprGetData(first), *b = SCIPexprGetData(second);
  if (a->function.identity != b->function.identity)
    return a->function.identity < b->function.identity ? -1 : 1;
  expression **left = SCIPexprGetChildren(first), **right = SCIPexprGetChildren(second);
  int order = 0;
  for (size_t index = 0; index < a->size && !order; index++)
    order = SCIPcompareExpr(model, left[index], right[index]);
  return order;
}

static retcode hash(UNUSED scip *model, expression *node, unsigned *key, unsigned *children) {
  const cx_tangents *self = SCIPexprGetData(node);
  *key = (unsigned)self->function.identity;
  for (size_t index = 0; index < self->size; index++) *key = *key * 0x9e3779b1u + children[index];
  return OKAY;
}

static retcode copy_data(UNUSED scip *target, UNUSED handler *kind, cx_tangents **copy,
                         UNUSED scip *source, expression *node) {
  *copy = cx_tangents_create(&SCIPexprGetData(node)->function);
  return *copy ? OKAY : NO_MEMORY;
}

static retcode free_data(UNUSED scip *model, expression *node) {
  cx_tangents_destroy(SCIPexprGetData(node));
  SCIPexprSetData(node, NULL);
  return OKAY;
}

static retcode include(scip *model, UNUSED handler *source) {
  handler *kind;
  TRY(SCIPincludeExprhdlr(model, &kind, NAME, "a convex JAX function", 80000, (callback)evaluate,
                          NULL));
  SCIPexprhdlrSetCopyFreeHdlr(kind, (callback)include, NULL);
  SCIPexprhdlrSetCopyFreeData(kind, (callback)copy_data, (callback)free_data);
  SCIPexprhdlrSetCompare(kind, (callback)compare);
  SCIPexprhdlrSetHash(kind, (callback)hash);
  SCIPexprhdlrSetIntEval(kind, (callback)enclose);
  SCIPexprhdlrSetDiff(kind, (callback)differentiate, (callback)differentiate_along, NULL);
  SCIPexprhdlrSetEstimate(kind, (callback)estimate_first, (callback)estimate);
  return OKAY;
}

/* SCIP would take a function's arguments to be interchangeable, and cut the optimum off. */
static retcode forbid_symmetry(scip *model) {
  TRY(SCIPunfixParam(model, SYMMETRY));
  TRY(SCIPsetIntParam(model, SYMMETRY, 0));
  return SCIPfixParam(model, SYMMETRY);
}

static retcode create(scip *model, cx_tangents *self, void *const *variables, expression **node) {
  expression **children = calloc(self->size, sizeof *children);
  retcode code = children ? OKAY : NO_MEMORY;
  for (size_t index = 0; index < self->size && code == OKAY; index++)
    code = SCIPcreateExprVar(model, &children[index], variables[index], NULL, NULL);
  if (code == OKAY)
    code = SCIPcreateExpr(model, node, SCIPfindExprhdlr(model, NAME), self, (int)self->size,
                          children, NULL, NULL);
  for (size_t index = 0; children && index < self->size && children[index]; index++)
    SCIPreleaseExpr(model, &children[index]);
  free(children);
  if (code != OKAY) cx_tangents_destroy(self);
  return code;
}

bool cx_scip_owns(void *model, void *variable) {
  int index = variable ? SCIPvarGetProbindex(variable) : -1;
  return index >= 0 && index < SCIPgetNOrigVars(model) && SCIPgetOrigVars(model)[index] == variable;
}

int cx_scip_constrain(void *model, const cx_convex *function, void *const *variables,
                      void *epigraph) {
  if (!SCIPfindExprhdlr(model, NAME)) TRY(include(model, NULL));
  TRY(forbid_symmetry(model));
  cx_tangents *self = cx_tangents_create(function);
  if (!self) return NO_MEMORY;
  expression *node;
  void *constraint = NULL;
  TRY(create(model, self, variables, &node));
  retcode code = SCIPcreateConsBasicNonlinear(model, &constraint, function->name, node,
                                              -SCIPinfinity(model), 0);
  if (code == OKAY) code = SCIPaddLinearVarNonlinear(model, constraint, epigraph, -1);
  if (code == OKAY) code = SCIPaddCons(model, constraint);
  if (constraint) SCIPreleaseCons(model, &constraint);
  SCIPreleaseExpr(model, &node);
  return code;
}
