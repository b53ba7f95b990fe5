/* The entries of the OpenCL backend's table. backend.h has their contracts. */
#pragma once

#include "backends/opencl/objects.h"

lathe_status opencl_enumerate(backend_entry **entries, size_t *count);

lathe_status opencl_device_open(const backend_entry *entry, void *context, backend_device **device);
void opencl_device_close(backend_device *device);
void *opencl_device_context(backend_device *device);
lathe_status opencl_context_device(void *context, void **native);
lathe_status opencl_free_memory(backend_device *device, uint64_t *bytes);

lathe_status opencl_stream_create(backend_device *device, int priority, backend_stream **stream);
lathe_status opencl_stream_wrap(backend_device *device, void *native, backend_stream **stream);
void opencl_stream_destroy(backend_stream *stream);
void *opencl_stream_native(backend_stream *stream);
lathe_status opencl_stream_synchronize(backend_stream *stream);
lathe_status opencl_stream_query(backend_stream *stream);
lathe_status opencl_stream_wait(backend_stream *stream, backend_event *event);
lathe_status opencl_submit(backend_stream *stream, const op *work);
lathe_status opencl_rehearse(backend_device *device, const op_launch *launch);
lathe_status opencl_gate_close(backend_stream *stream, backend_gate **gate);
lathe_status opencl_gate_open(backend_gate *gate);

lathe_status opencl_event_create(backend_device *device, bool timing, backend_event **event);
void opencl_event_destroy(backend_event *event);
void *opencl_event_native(backend_event *event);
lathe_status opencl_event_record(backend_event *event, backend_stream *stream);
lathe_status opencl_event_synchronize(backend_event *event);
lathe_status opencl_event_query(backend_event *event);
lathe_status opencl_event_elapsed(backend_event *start, backend_event *end, double *microseconds);

lathe_status opencl_memory_allocate(backend_device *device, size_t size, void **handle);
void opencl_memory_free(backend_device *device, void *handle);
lathe_status opencl_memory_wrap(backend_device *device, void *handle, size_t size);
void opencl_memory_unwrap(backend_device *device, void *handle);
lathe_status opencl_pinned_allocate(backend_device *device, size_t size, backend_pinned *pinned);
void opencl_pinned_free(backend_device *device, backend_pinned pinned);
