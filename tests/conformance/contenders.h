/* Which kernels a conformance suite runs on a problem. */
#pragma once

#include "conformance/scale.h"
#include "plan/plan.h"

typedef struct contender {
    char pin[CHOICE_NAME_SIZE]; /* "" for the default choice */
    void *plan;                 /* the operator's public handle */
    const char *kernel;         /* as the plan reports it */
    bool vendor;
} contender;

typedef struct contenders {
    contender list[64];
    size_t count;
    size_t failures; /* plans that could not be made */
} contenders;

typedef struct lineup {
    bool best_only;  /* leaves out the families that the default choice would not take */
    size_t settings; /* how many of each family's other settings to add */
    size_t rotation; /* which of them */
    const char *pin; /* if not NULL, only this */
} lineup;

/* Each plan costs a compilation, so the smaller scales take turns with families and settings. */
lineup lineup_for(test_scale scale, size_t turn);

/* Plans for the default choice and for every family that accepts a request, whose range of M must
 * lie in one band. They are built side by side, and a failure is printed and counted. */
void contenders_gather(const plan_request *request, lineup wanted, contenders *all);
void contenders_release(contenders *all);

/* It borrows the plan. */
contender contender_of(void *plan, const char *pin);
