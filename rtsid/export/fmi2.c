/* FMI 2.0 for co-simulation, around the model in model.h. Written by `rtsid export`.
 *
 * The value references are the inputs and then the outputs. The model steps once a sample, under the mean of each
 * input over that sample, and the outputs hold between samples. The standard's types are spelled out, so that this
 * builds without its headers: cc -shared -fPIC fmi2.c -lm
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#ifdef FMI2_FUNCTION_PREFIX
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define FMI(type, name) type JOIN(FMI2_FUNCTION_PREFIX, name)
#elif defined(_WIN32)
#define FMI(type, name) __declspec(dllexport) type name
#else
#define FMI(type, name) type name
#endif

enum { OK = 0, DISCARD = 2, FAILED = 3, CO_SIMULATION = 1 };
#define ROUNDING 1e-6 /* of a sample: a tool's steps do not add up exactly */

typedef void logger(void *environment, const char *instance, int status, const char *category, const char *text, ...);

typedef struct {
    logger *log;
    void (*allocate)(void), (*release)(void), (*step_finished)(void);
    void *environment;
} callbacks;

typedef struct {
    rtsid_state model;
    double u[RTSID_INPUTS + 1], integral[RTSID_INPUTS + 1], passed; /* the last two are of the sample under way */
} snapshot;

typedef struct {
    snapshot now;
    logger *log;
    void *environment;
    char name[64];
} instance;

static int fail(instance *self, const char *why) {
    if (self->log) self->log(self->environment, self->name, FAILED, "logStatusError", why);
    return FAILED;
}

FMI(const char *, fmi2GetTypesPlatform)(void) { return "default"; }

FMI(const char *, fmi2GetVersion)(void) { return "2.0"; }

FMI(int, fmi2Reset)(instance *self) {
    memset(&self->now, 0, sizeof self->now);
    self->now.model = rtsid_rest;
    return OK;
}

FMI(void *, fmi2Instantiate)(const char *name, int type, const char *guid, const char *resources,
                             const callbacks *tool, int visible, int logging) {
    if (type != CO_SIMULATION || !guid || strcmp(guid, RTSID_GUID)) return NULL;
    instance *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->now.model = rtsid_rest;
    if (name) strncpy(self->name, name, sizeof self->name - 1);
    if (tool) self->log = tool->log, self->environment = tool->environment;
    return self;
}

FMI(void, fmi2FreeInstance)(instance *self) { free(self); }

FMI(int, fmi2SetReal)(instance *self, const unsigned *references, size_t count, const double *values) {
    for (size_t i = 0; i < count; i++) {
        if (references[i] + 1.0 > RTSID_INPUTS) return fail(self, "Only an input can be set.");
        if (!isfinite(values[i])) return fail(self, "An input is not a finite number.");
        self->now.u[references[i]] = values[i];
    }
    return OK;
}

FMI(int, fmi2GetReal)(instance *self, const unsigned *references, size_t count, double *values) {
    double all[RTSID_INPUTS + RTSID_OUTPUTS + 1];
    memcpy(all, self->now.u, sizeof self->now.u);
    rtsid_output(&self->now.model, self->now.u, all + RTSID_INPUTS);
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= RTSID_INPUTS + RTSID_OUTPUTS) return fail(self, "There is no such variable.");
        values[i] = all[references[i]];
    }
    return OK;
}

FMI(int, fmi2DoStep)(instance *self, double time, double seconds, int no_rollback) {
    snapshot *now = &self->now;
    double left = seconds / RTSID_DT;
    if (!(left >= 0 && left < 1e12)) return fail(self, "A step must have a positive, finite length.");
    while (left > 0) {
        const double part = fmin(left, 1 - now->passed);
        for (int i = 0; i < RTSID_INPUTS; i++) now->integral[i] += part * now->u[i];
        now->passed += part;
        left -= part;
        if (now->passed < 1 - ROUNDING) break;
        for (int i = 0; i < RTSID_INPUTS; i++) now->integral[i] /= now->passed;
        rtsid_step(&now->model, now->integral);
        memset(now->integral, 0, sizeof now->integral);
        now->passed = 0;
    }
    return OK;
}

FMI(int, fmi2GetFMUstate)(instance *self, snapshot **kept) {
    if (!*kept && !(*kept = malloc(sizeof **kept))) return fail(self, "There is no memory for the state.");
    **kept = self->now;
    return OK;
}

FMI(int, fmi2SetFMUstate)(instance *self, const snapshot *kept) {
    self->now = *kept;
    return OK;
}

FMI(int, fmi2FreeFMUstate)(instance *self, snapshot **kept) {
    free(*kept);
    *kept = NULL;
    return OK;
}

/* The standard wants every function, even those for what this FMU does not have or declare. */
#define NO_WORK(name, ...) FMI(int, name)(__VA_ARGS__) { return OK; }
#define NO_VARIABLES(name) \
    FMI(int, name)(instance *self, const unsigned *references, size_t count, void *values) { \
        return count ? fail(self, "Every variable is a Real.") : OK; \
    }
#define NO_STATUS(name) FMI(int, name)(instance *self, int kind, void *value) { return DISCARD; }
#define UNDECLARED(name, ...) FMI(int, name)(__VA_ARGS__) { return fail(self, #name " is not supported."); }

NO_WORK(fmi2SetDebugLogging, instance *self, int on, size_t count, const char *const *categories)
NO_WORK(fmi2SetupExperiment, instance *self, int has_tolerance, double tolerance, double start, int stops, double stop)
NO_WORK(fmi2EnterInitializationMode, instance *self)
NO_WORK(fmi2ExitInitializationMode, instance *self)
NO_WORK(fmi2Terminate, instance *self)
NO_VARIABLES(fmi2GetInteger)
NO_VARIABLES(fmi2GetBoolean)
NO_VARIABLES(fmi2GetString)
NO_VARIABLES(fmi2SetInteger)
NO_VARIABLES(fmi2SetBoolean)
NO_VARIABLES(fmi2SetString)
NO_STATUS(fmi2GetStatus)
NO_STATUS(fmi2GetRealStatus)
NO_STATUS(fmi2GetIntegerStatus)
NO_STATUS(fmi2GetBooleanStatus)
NO_STATUS(fmi2GetStringStatus)
UNDECLARED(fmi2CancelStep, instance *self)
UNDECLARED(fmi2SerializedFMUstateSize, instance *self, void *kept, size_t *size)
UNDECLARED(fmi2SerializeFMUstate, instance *self, void *kept, char *bytes, size_t size)
UNDECLARED(fmi2DeSerializeFMUstate, instance *self, const char *bytes, size_t size, void **kept)
UNDECLARED(fmi2SetRealInputDerivatives, instance *self, const unsigned *references, size_t count, const int *orders,
           const double *values)
UNDECLARED(fmi2GetRealOutputDerivatives, instance *self, const unsigned *references, size_t count, const int *orders,
           double *values)
UNDECLARED(fmi2GetDirectionalDerivative, instance *self, const unsigned *unknowns, size_t rows, const unsigned *knowns,
           size_t columns, const double *direction, double *values)
