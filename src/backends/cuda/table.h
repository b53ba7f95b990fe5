/* The entries of the CUDA backend's table. backend.h has their contracts. */
#pragma once

#include "backends/cuda/objects.h"

lathe_status cuda_enumerate(backend_entry **entries, size_t *count);

lathe_status cuda_device_open(const backend_entry *entry, void *context, backend_device **device);
void cuda_device_close(backend_device *device);
void *cuda_device_context(backend_device *device);
lathe_status cuda_free_memory(backend_device *device, uint64_t *bytes);

lathe_status cuda_stream_create(backend_device *device, int priority, backend_stream **stream);
lathe_status cuda_stream_wrap(backend_device *device, void *native, backend_stream **stream);
void cuda_stream_destroy(backend_stream *stream);
void *cuda_stream_native(backend_stream *stream);
lathe_status cuda_stream_synchronize(backend_stream *stream);
lathe_status cuda_stream_query(backend_stream *stream);
lathe_status cuda_stream_wait(backend_stream *stream, backend_event *event);
lathe_status cuda_submit(backend_stream *stream, const op *work);

lathe_status cuda_event_create(backend_device *device, bool timing, backend_event **event);
void cuda_event_destroy(backend_event *event);
void *cuda_event_native(backend_event *event);
lathe_status cuda_event_record(backend_event *event, backend_stream *stream);
lathe_status cuda_event_synchronize(backend_event *event);
lathe_status cuda_event_query(backend_event *event);
lathe_status cuda_event_elapsed(backend_event *start, backend_event *end, double *microseconds);

lathe_status cuda_memory_allocate(backend_device *device, size_t size, void **handle);
void cuda_memory_free(backend_device *device, void *handle);
lathe_status cuda_memory_wrap(backend_device *device, void *handle, size_t size);
void cuda_memory_unwrap(backend_device *device, void *handle);
lathe_status cuda_pinned_allocate(backend_device *device, size_t size, backend_pinned *pinned);
void cuda_pinned_free(backend_device *device, backend_pinned pinned);
