#include "plan/operator.h"

#include "plan/family.h"

lathe_status operator_check(const operator_spec *spec) {
    if (spec->field_count <= PLAN_MAX_FIELDS && spec->operand_count <= PLAN_MAX_OPERANDS &&
        spec->call_size <= PLAN_MAX_CALL_BYTES)
        return LATHE_OK;
    return FAIL(
        LATHE_ERROR_UNSUPPORTED,
        "%s has %zu fields, %zu operands and a call of %zu bytes; the limits are %d, %d and "
        "%d",
        spec->name, spec->field_count, spec->operand_count, spec->call_size, PLAN_MAX_FIELDS,
        PLAN_MAX_OPERANDS, PLAN_MAX_CALL_BYTES);
}

static int64_t value_of(const problem_field *field, const void *problem) {
    const void *place = (const char *)problem + field->at;
    switch (field->size) {
    case sizeof(int64_t): return *(const int64_t *)place;
    case sizeof(int32_t): return *(const int32_t *)place;
    case sizeof(int16_t): return *(const int16_t *)place;
    default: return *(const uint8_t *)place;
    }
}

static bool is_among(uint64_t values, int64_t value) {
    return values == SUPPORTS_ANY || (value >= 0 && value < 64 && (values >> value & 1));
}

/* Adds to the thread's message. */
static void add_value(const char *joint, const problem_field *field, int64_t value) {
    const char *const *name = value >= 0 ? field->value_names : NULL;
    for (int64_t i = 0; name && *name && i < value; i++)
        name++;
    if (name && *name)
        error_set("%s%s%s", lathe_last_error(), joint, *name);
    else
        error_set("%s%s%lld", lathe_last_error(), joint, (long long)value);
}

static lathe_status refuse(const problem_field *field, int64_t value, uint64_t values) {
    error_set("it does not support %s", field->name);
    add_value(" = ", field, value);
    for (const char *joint = ", only "; values; joint = values & (values - 1) ? ", " : " or ") {
        add_value(joint, field, __builtin_ctzll(values));
        values &= values - 1;
    }
    return LATHE_ERROR_UNSUPPORTED;
}

lathe_status problem_check_support(const operator_spec *spec, const void *problem,
                                   const uint64_t *supports) {
    for (size_t i = 0; i < spec->field_count; i++) {
        const problem_field *field = &spec->fields[i];
        const uint64_t values = supports[i] ? supports[i] : SUPPORTS(0);
        if (!field->universal && !is_among(values, value_of(field, problem)))
            return refuse(field, value_of(field, problem), values);
    }
    return LATHE_OK;
}

void problem_add_defines(const operator_spec *spec, const void *problem, text *defines) {
    for (const problem_field *it = spec->fields; it < spec->fields + spec->field_count; it++)
        if (it->define)
            text_add_item(defines, "%s=%lld", it->define, (long long)value_of(it, problem));
}

void problem_add_to_key(const operator_spec *spec, const void *problem, hash128 *key) {
    for (size_t i = 0; i < spec->field_count; i++) {
        const int64_t value = value_of(&spec->fields[i], problem);
        const bool named = i >= spec->unnamed_fields;
        if (named && value)
            hash_add_string(key, spec->fields[i].name);
        if (!named || value)
            hash_add_number(key, (uint64_t)value);
    }
}
