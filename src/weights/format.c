#include "base/util.h"

#include <lathe/weights.h>

const char *lathe_weights_format_name(lathe_weights_format format) {
    static const char *const names[] = {"dense", "fp8",   "int8",  "int4",      "gptq", "gptq_v2",
                                        "awq",   "mxfp4", "nvfp4", "q8_0",      "q4_0", "q5_0",
                                        "q4_k",  "q5_k",  "q6_k",  "gguf_mxfp4"};
    return (size_t)format < COUNT_OF(names) ? names[format] : NULL;
}
