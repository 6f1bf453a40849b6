/* wgnn: graph neural networks on any GPU.
 *
 * A function that can fail returns a status, and wgnn_last_error() then returns the reason. A failed call leaves its
 * handles unchanged, and sets *out to NULL if it was to create a handle. No pointer may be NULL, unless the function
 * says so or the pointer is to an array of zero elements. Strings are UTF-8. Arrays are copied, and matrices are
 * row-major. Handles may be freed in any order.
 *
 * Any thread may call any function. Several threads may use a handle at once if all of them pass it as const.
 *
 * Generated from bindings/c/src by `scripts/generate c-header`. */

#ifndef WGNN_H
#define WGNN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The result of a call. Later releases may add error codes.
 */
typedef enum {
    WGNN_OK = 0,
    /**
     * A pointer, size, file, model or graph is missing, malformed or inconsistent.
     */
    WGNN_ERROR_INPUT = 1,
    /**
     * A file could not be written.
     */
    WGNN_ERROR_IO = 2,
    WGNN_ERROR_NO_ADAPTER = 3,
    /**
     * The work needs more memory, or a larger buffer, than is available.
     */
    WGNN_ERROR_OUT_OF_MEMORY = 4,
    /**
     * The adapter or its driver failed, or dropped work.
     */
    WGNN_ERROR_DEVICE = 5,
    /**
     * The device was lost. A session's next run opens the device again.
     */
    WGNN_ERROR_DEVICE_LOST = 6,
    WGNN_ERROR_TIMEOUT = 7,
    /**
     * A result overflowed its precision, or does not match the stored sample's output.
     */
    WGNN_ERROR_NUMERIC = 8,
    /**
     * A bug in wgnn itself. Free the handles that the call could have modified.
     */
    WGNN_ERROR_INTERNAL = 9,
} wgnn_status;

/**
 * A GPU adapter, the CPU, or the slow double-precision reference. Sessions on different threads may share a device.
 */
typedef struct wgnn_device wgnn_device;

/**
 * A directed graph with its fields. Messages flow from source to target.
 */
typedef struct wgnn_graph wgnn_graph;

/**
 * A trained network.
 */
typedef struct wgnn_model wgnn_model;

/**
 * Settings for new sessions.
 */
typedef struct wgnn_options wgnn_options;

/**
 * A model on a device, with the outputs of its latest run. A session reuses its plan and memory from graph to graph.
 *
 * A string that a session returns is valid until the next call that takes the session as a non-const pointer.
 */
typedef struct wgnn_session wgnn_session;

/**
 * Receives a warning, and the `context` that was passed to `wgnn_set_warning_handler`. `message` is valid until the
 * handler returns. The handler must not throw, or call wgnn.
 */
typedef void (*wgnn_warning_handler)(const char *message, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Returns the library's version, such as "0.1.0".
 */
const char *wgnn_version(void);

/**
 * Creates a graph whose edge `i` goes from `sources[i]` to `targets[i]`. Nodes are numbered from 0.
 */
wgnn_status wgnn_graph_new(size_t num_nodes,
                           const uint32_t *sources,
                           const uint32_t *targets,
                           size_t num_edges,
                           wgnn_graph **out);

/**
 * Creates a heterogeneous graph with `counts[i]` nodes of the type `names[i]`, and no edges yet.
 */
wgnn_status wgnn_graph_new_typed(const char *const *names, const size_t *counts, size_t num_types, wgnn_graph **out);

/**
 * Loads a graph from a .npz with PyG's field names, an edge list, or any other format that the `wgnn` command reads.
 */
wgnn_status wgnn_graph_load(const char *path, wgnn_graph **out);

/**
 * Creates a batch that is the disjoint union of `graphs`, so that a model runs on all of them in one call.
 */
wgnn_status wgnn_graph_batch(const wgnn_graph *const *graphs, size_t count, wgnn_graph **out);

/**
 * Sets a field such as "x", "edge_attr", "edge_type" or "x.author". `values` has a row for each node; or for each edge
 * if `name` begins with "edge_"; or for each graph of the batch if `name` begins with "graph_".
 *
 * Setting a field again is the call for new features: the next run keeps all that it derived from the edges.
 */
wgnn_status wgnn_graph_set_field(wgnn_graph *graph, const char *name, const float *values, size_t rows, size_t columns);

/**
 * Adds an edge list called `name`, such as "edge_index.author.writes.paper" or "edge_label_index".
 */
wgnn_status wgnn_graph_add_edges(wgnn_graph *graph,
                                 const char *name,
                                 const uint32_t *sources,
                                 const uint32_t *targets,
                                 size_t num_edges);

/**
 * Marks `graph` as a batch, in which node `i` belongs to graph `batch[i]`. Pass NULL for `node_type` if the graph has
 * no node types.
 */
wgnn_status wgnn_graph_set_batch(wgnn_graph *graph, const char *node_type, const uint32_t *batch, size_t num_nodes);

void wgnn_graph_free(wgnn_graph *graph);

/**
 * Opens the device called `name`: "auto" (the best hardware GPU, or else the CPU), "gpu", "cpu", "reference", an
 * adapter's number, or part of an adapter's name.
 */
wgnn_status wgnn_device_open(const char *name, wgnn_device **out);

/**
 * Frees a device. Like every `wgnn_*_free` function, this does nothing if it is passed NULL.
 */
void wgnn_device_free(wgnn_device *device);

/**
 * Loads a model. For a single-file model, pass NULL for `weights_path`. Otherwise `path` is a model.json, and
 * `weights_path` is its weights file.
 */
wgnn_status wgnn_model_load(const char *path, const char *weights_path, wgnn_model **out);

/**
 * Loads a single-file model from the `size` bytes at `bytes`.
 */
wgnn_status wgnn_model_from_memory(const void *bytes, size_t size, wgnn_model **out);

void wgnn_model_free(wgnn_model *model);

wgnn_status wgnn_options_new(wgnn_options **out);

/**
 * Sets whether a GPU stores node features in half precision.
 */
wgnn_status wgnn_options_set_half_precision(wgnn_options *options, bool is_on);

/**
 * Sets how long a run waits for the GPU. The default is ten minutes.
 */
wgnn_status wgnn_options_set_timeout(wgnn_options *options, uint64_t milliseconds);

/**
 * Limits the GPU memory that a session holds to `bytes`. A model that needs more is streamed from the host.
 */
wgnn_status wgnn_options_set_memory_limit(wgnn_options *options, uint64_t bytes);

/**
 * Sets whether a session moves to the CPU, permanently, if its GPU fails, is lost, runs out of memory or times out.
 */
wgnn_status wgnn_options_set_fall_back_to_cpu(wgnn_options *options, bool is_on);

void wgnn_options_free(wgnn_options *options);

/**
 * Creates a session that runs `model` on `device`. Pass NULL for `options` to use the defaults.
 */
wgnn_status wgnn_session_new(const wgnn_device *device,
                             const wgnn_model *model,
                             const wgnn_options *options,
                             wgnn_session **out);

/**
 * Plans the session again for graphs like `graph`, as the first run does. Later runs compile nothing, and allocate
 * nothing on the device as long as their graphs are no larger.
 */
wgnn_status wgnn_session_specialize(wgnn_session *session, const wgnn_graph *graph);

/**
 * Runs the model on `graph`, and waits for it to finish. The previous run's outputs are discarded, even if this run
 * fails.
 */
wgnn_status wgnn_session_run(wgnn_session *session, const wgnn_graph *graph);

/**
 * Like `wgnn_session_run` for a model with one output, which it writes straight to `values` in row-major order. `rows`
 * and `columns` must be the output's. `values` must be initialised, and is unspecified after a failure.
 */
wgnn_status wgnn_session_run_into(wgnn_session *session,
                                  const wgnn_graph *graph,
                                  float *values,
                                  size_t rows,
                                  size_t columns);

/**
 * Sets `*count` to the number of outputs: 1 for most models, and 0 before the first run.
 */
wgnn_status wgnn_session_output_count(const wgnn_session *session, size_t *count);

/**
 * Sets `*name` to the name of output `index`, which is the name of its layer or of its node type.
 */
wgnn_status wgnn_session_output_name(const wgnn_session *session, size_t index, const char **name);

/**
 * Sets `*rows` and `*columns` to the shape of output `index`. An output has a row for each node, for each edge in the
 * order given, or for each graph of the batch.
 */
wgnn_status wgnn_session_output_shape(const wgnn_session *session, size_t index, size_t *rows, size_t *columns);

/**
 * Copies output `index` to `values`, in row-major order. `count` must equal the output's rows times its columns.
 */
wgnn_status wgnn_session_read_output(const wgnn_session *session, size_t index, float *values, size_t count);

/**
 * Sets `*name` to a display name of the device that the session runs on. A software adapter is labelled as such. Under
 * "auto" it is "cpu" after a graph that was too small to repay a submission.
 */
wgnn_status wgnn_session_device_name(const wgnn_session *session, const char **name);

/**
 * Sets `*cause` to the error message that moved the session to the CPU, or to NULL if the session has not moved.
 */
wgnn_status wgnn_session_fallback(const wgnn_session *session, const char **cause);

/**
 * Runs the sample input that is stored in an exported model, and fails unless the result matches PyTorch's.
 */
wgnn_status wgnn_session_check_sample(const wgnn_session *session);

void wgnn_session_free(wgnn_session *session);

/**
 * Returns the message of this thread's latest failure, which says where and why it failed. The string is never NULL,
 * and is valid until the thread's next failure.
 */
const char *wgnn_last_error(void);

/**
 * Sends warnings, such as those about unused weights, to `handler`, which may be called on any thread. If `handler` is
 * NULL, which is the default, warnings are discarded.
 */
void wgnn_set_warning_handler(wgnn_warning_handler handler, void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WGNN_H */
