#include "conformance/trial.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PRINTED_FAULTS = 6, MOST_FAULTS = 10000 };

/* Counts a fault, and says whether to print it. */
static bool complain(trial *it) {
    if (it->faults++ == 0) {
        print_message("FAILED %s on %s, m %lld, %s\n  ", it->who->kernel, it->f->info.selector,
                      (long long)it->output->matrix.rows, it->name);
        it->print_problem(it);
    }
    return it->faults <= PRINTED_FAULTS;
}

static bool succeeded(trial *it, lathe_status status) {
    if (status != LATHE_OK && complain(it))
        print_message("  %s: %s\n", lathe_status_name(status), lathe_last_error());
    if (status == LATHE_ERROR_DEVICE_LOST)
        fail_msg("the device is lost; LATHE_TEST_KERNEL picks one of the other kernels");
    return status == LATHE_OK;
}

static bool submit(trial *it, submission what, int buffer) {
    what.output = (placed){it->output->buffers[buffer], it->output->offset};
    return succeeded(it, it->submit(it, &what));
}

static void run_plainly(trial *it) {
    submit(it, (submission){.stream = it->f->stream}, 0);
}

static void run_with_workspace(trial *it) {
    lathe_stream *stream = it->f->stream;
    const operator_plan *plan = it->who->plan;
    const size_t size = ROUND_UP(plan->workspace_bytes, 2) + 2 * GUARD;
    lathe_buffer *workspace;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &workspace));
    assert_ok(lathe_buffer_fill(stream, workspace, 0, size, &(uint16_t){OUTPUT_POISON}, 2));
    submit(it, (submission){.stream = stream, .workspace = {workspace, GUARD}}, 0);
    for (size_t offset = 0; offset < size; offset += size - GUARD) {
        unsigned char guard[GUARD];
        if (succeeded(it, lathe_buffer_read(stream, workspace, offset, guard, GUARD)) &&
            memcmp(guard, it->output->before, GUARD) != 0 && complain(it))
            print_message("  wrote outside the workspace\n");
    }
    lathe_buffer_release(workspace);
}

static void run_on_two_streams(trial *it) {
    guarded_output *out = it->output;
    assert_ok(lathe_buffer_write(out->second_stream, out->buffers[1], 0, out->before, out->bytes));
    for (int i = 0; i < 3; i++) {
        run_plainly(it);
        submit(it, (submission){.stream = out->second_stream}, 1);
    }
    succeeded(it,
              lathe_buffer_read(out->second_stream, out->buffers[1], 0, out->result, out->bytes));
}

static void run_in_graph(trial *it) {
    lathe_stream *stream = it->f->stream;
    lathe_graph *graph;
    lathe_executable *executable = NULL;
    lathe_node node;
    if (it->way == WAY_CAPTURED) {
        assert_ok(lathe_stream_begin_capture(stream));
        run_plainly(it);
        assert_ok(lathe_stream_end_capture(stream, &graph));
    } else {
        assert_ok(lathe_graph_create(it->f->device, &graph));
        submit(it, (submission){.graph = graph, .node = &node}, 1);
    }
    if (!it->faults && succeeded(it, lathe_graph_instantiate(graph, &executable, NULL)) &&
        (it->way == WAY_CAPTURED ||
         submit(it, (submission){.executable = executable, .node = &node}, 0)))
        succeeded(it, lathe_executable_launch(executable, stream));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
}

/* Moves the elements to `result`; what is left must be as it was. */
static void check_surroundings(trial *it) {
    guarded_output *out = it->output;
    const size_t size = lathe_dtype_size(out->matrix.dtype);
    const size_t row_bytes = (size_t)out->matrix.columns * size;
    const size_t pitch = (size_t)out->matrix.stride * size;
    for (size_t row = 0; row < (size_t)out->matrix.rows; row++) {
        const size_t start = out->offset + row * pitch;
        memcpy(out->result + row * row_bytes, out->after + start, row_bytes);
        if (!it->writes)
            memcpy(out->after + start, out->before + start, row_bytes);
        for (size_t at = 0; it->writes && at < row_bytes; at += size) {
            if (it->writes(it, (int64_t)row, (int64_t)(at / size)))
                memcpy(out->after + start + at, out->before + start + at, size);
            else
                memset(out->result + row * row_bytes + at, 0, size);
        }
    }
    if (memcmp(out->after, out->before, out->bytes) == 0)
        return;
    for (size_t i = 0; i < out->bytes; i += size) {
        const long long byte = (long long)i - (long long)out->offset;
        if (memcmp(out->after + i, out->before + i, size) != 0 && complain(it))
            print_message("  wrote outside the output, at byte %lld: row %lld, column %lld\n", byte,
                          byte / (long long)pitch, byte % (long long)pitch / (long long)size);
    }
}

/* A sample is the edges, and diagonals that cross every row and column. The rest must be finite. */
static void check_elements(trial *it) {
    const host_matrix *x = &it->output->matrix;
    float *got = allocate_or_abort((size_t)x->columns * sizeof *got);
    for (int64_t row = 0; row < x->rows && it->faults <= MOST_FAULTS; row++) {
        assert_ok(lathe_dtype_convert(got, LATHE_F32,
                                      it->output->result +
                                          (size_t)(row * x->columns) * lathe_dtype_size(x->dtype),
                                      x->dtype, (size_t)x->columns));
        for (int64_t column = 0, diagonal = row % it->spacing; column < x->columns; column++) {
            const bool on_diagonal = column == diagonal;
            diagonal += on_diagonal ? it->spacing : 0;
            if (!on_diagonal && row != x->rows - 1 && column != x->columns - 1 &&
                isfinite(got[column]))
                continue;
            if (it->writes && !it->writes(it, row, column))
                continue;
            const expectation wanted = it->expect(it, row, column);
            if (!(fabs(got[column] - wanted.value) <= wanted.tolerance) && complain(it))
                print_message("  [%lld][%lld] is %.8g, but should be %.8g within %.2g\n",
                              (long long)row, (long long)column, got[column], wanted.value,
                              wanted.tolerance);
        }
    }
    free(got);
}

bool trial_run(trial *it) {
    static void (*const ways[])(trial *) = {[WAY_PLAIN] = run_plainly,
                                            [WAY_OWN_WORKSPACE] = run_with_workspace,
                                            [WAY_TWO_STREAMS] = run_on_two_streams,
                                            [WAY_CAPTURED] = run_in_graph,
                                            [WAY_UPDATED_NODE] = run_in_graph};
    guarded_output *out = it->output;
    ways[it->way](it);
    succeeded(it, lathe_buffer_read(it->f->stream, out->buffers[0], 0, out->after, out->bytes));
    if (it->faults)
        return false;
    if (it->way == WAY_TWO_STREAMS && memcmp(out->after, out->result, out->bytes) != 0 &&
        complain(it))
        print_message("  the two streams gave different bits\n");
    check_surroundings(it);
    check_elements(it);
    if (it->faults > PRINTED_FAULTS)
        print_message("  and at least %zu more\n", it->faults - PRINTED_FAULTS);
    return it->faults == 0;
}

bool has_same_bits(first_result *first, const guarded_output *output, const char *kernel,
                   const char *name) {
    const size_t element = lathe_dtype_size(output->matrix.dtype);
    const size_t columns = (size_t)output->matrix.columns;
    const size_t size = (size_t)output->matrix.rows * columns * element;
    if (!first->bits) {
        first->name = name;
        first->bits = allocate_or_abort(size);
        memcpy(first->bits, output->result, size);
        return true;
    }
    if (memcmp(first->bits, output->result, size) == 0)
        return true;
    size_t i = 0;
    while (first->bits[i] == output->result[i])
        i++;
    print_message("FAILED %s, m %lld: other bits with %s than with %s, from [%zu][%zu]\n", kernel,
                  (long long)output->matrix.rows, name, first->name, i / element / columns,
                  i / element % columns);
    return false;
}
