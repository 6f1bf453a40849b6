/* wgnn: graph neural networks on any GPU.
 *
 * A call that can fail returns a status, and wgnn_last_error() then says why. It leaves its handles as they were, and
 * sets a handle that it was to make to NULL. No pointer may be NULL unless its call says so, or it is to zero elements.
 * Text is UTF-8. Arrays are copied, and matrices lie row by row. Handles may be freed in any order.
 *
 * Any thread may make any call. A handle that is passed as const may be used by several at once.
 *
 * Generated from bindings/c/src by `scripts/generate c-header`. */

#ifndef WGNN_H
#define WGNN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * How a call ended. Later releases may add failures.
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
     * The work needs more memory, or a larger buffer, than there is.
     */
    WGNN_ERROR_OUT_OF_MEMORY = 4,
    /**
     * The adapter or its driver failed, or dropped work.
     */
    WGNN_ERROR_DEVICE = 5,
    /**
     * The device is gone. A session's next run opens it again.
     */
    WGNN_ERROR_DEVICE_LOST = 6,
    WGNN_ERROR_TIMEOUT = 7,
    /**
     * A result overflowed its precision, or is not the stored sample's.
     */
    WGNN_ERROR_NUMERIC = 8,
    /**
     * A fault in wgnn itself. Free the handles that the call could change.
     */
    WGNN_ERROR_INTERNAL = 9,
} wgnn_status;

/**
 * A GPU adapter, the CPU, or the reference. Sessions on any threads may share it.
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
 * A model on a device, with its latest outputs. It keeps its plan and its memory from graph to graph.
 *
 * Text that it gives lasts until it is next passed without const.
 */
typedef struct wgnn_session wgnn_session;

/**
 * Takes a warning, which lasts until it returns, and its context. It must not throw, or call wgnn.
 */
typedef void (*wgnn_warning_handler)(const char *message, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, such as "0.1.0".
 */
const char *wgnn_version(void);

/**
 * A graph whose edge `i` goes from `sources[i]` to `targets[i]`. Nodes count from 0.
 */
wgnn_status wgnn_graph_new(size_t num_nodes,
                           const uint32_t *sources,
                           const uint32_t *targets,
                           size_t num_edges,
                           wgnn_graph **out);

/**
 * A graph with `counts[i]` nodes of the type `names[i]`, and no edges yet.
 */
wgnn_status wgnn_graph_new_typed(const char *const *names, const size_t *counts, size_t num_types, wgnn_graph **out);

/**
 * Reads a .npz with PyG's field names, an edge list, or any other graph file that the command does.
 */
wgnn_status wgnn_graph_load(const char *path, wgnn_graph **out);

/**
 * The graphs side by side as one batch, so that a model runs on all of them in one call.
 */
wgnn_status wgnn_graph_batch(const wgnn_graph *const *graphs, size_t count, wgnn_graph **out);

/**
 * Sets a field such as "x", "edge_attr", "edge_type" or "x.author": a row for each node, or for each edge if the name
 * begins with "edge_", or for each graph of the batch if it begins with "graph_".
 */
wgnn_status wgnn_graph_set_field(wgnn_graph *graph, const char *name, const float *values, size_t rows, size_t columns);

/**
 * Adds a list of edges, such as "edge_index.author.writes.paper" or "edge_label_index".
 */
wgnn_status wgnn_graph_add_edges(wgnn_graph *graph,
                                 const char *name,
                                 const uint32_t *sources,
                                 const uint32_t *targets,
                                 size_t num_edges);

/**
 * Makes it a batch, in which node `i` belongs to graph `batch[i]`. `node_type` is NULL in a graph without types.
 */
wgnn_status wgnn_graph_set_batch(wgnn_graph *graph, const char *node_type, const uint32_t *batch, size_t num_nodes);

void wgnn_graph_free(wgnn_graph *graph);

/**
 * Opens "auto" (the best hardware GPU, or else the CPU), "gpu", "cpu", "reference", or an adapter by its number or
 * part of its name.
 */
wgnn_status wgnn_device_open(const char *name, wgnn_device **out);

/**
 * Like every call that frees, it takes NULL too.
 */
void wgnn_device_free(wgnn_device *device);

/**
 * Reads a single-file model, with NULL for `weights_path`, or else a model.json and its weights.
 */
wgnn_status wgnn_model_load(const char *path, const char *weights_path, wgnn_model **out);

/**
 * Reads a single-file model from `size` bytes.
 */
wgnn_status wgnn_model_from_memory(const void *bytes, size_t size, wgnn_model **out);

void wgnn_model_free(wgnn_model *model);

wgnn_status wgnn_options_new(wgnn_options **out);

/**
 * Stores node features in half precision on an adapter.
 */
wgnn_status wgnn_options_set_half_precision(wgnn_options *options, bool is_on);

/**
 * How long a run waits for an adapter. The default is ten minutes.
 */
wgnn_status wgnn_options_set_timeout(wgnn_options *options, uint64_t milliseconds);

/**
 * The most that a session holds on an adapter. A model that needs more is streamed from the host.
 */
wgnn_status wgnn_options_set_memory_limit(wgnn_options *options, uint64_t bytes);

/**
 * Moves a session to the CPU for good if its adapter fails, is lost, runs out of memory or times out.
 */
wgnn_status wgnn_options_set_fall_back_to_cpu(wgnn_options *options, bool is_on);

void wgnn_options_free(wgnn_options *options);

/**
 * `options` may be NULL.
 */
wgnn_status wgnn_session_new(const wgnn_device *device,
                             const wgnn_model *model,
                             const wgnn_options *options,
                             wgnn_session **out);

/**
 * Plans afresh for graphs like this one, as the first run does. Those that follow compile nothing, and allocate nothing
 * on the device while they are no larger.
 */
wgnn_status wgnn_session_specialize(wgnn_session *session, const wgnn_graph *graph);

/**
 * Runs the model and waits. The outputs replace those of the last run, which a failure also discards.
 */
wgnn_status wgnn_session_run(wgnn_session *session, const wgnn_graph *graph);

/**
 * Most models have one output. Before a run there are none.
 */
wgnn_status wgnn_session_output_count(const wgnn_session *session, size_t *count);

/**
 * The output's layer, or its node type.
 */
wgnn_status wgnn_session_output_name(const wgnn_session *session, size_t index, const char **name);

/**
 * An output has a row for each node, for each edge in the order given, or for each graph of the batch.
 */
wgnn_status wgnn_session_output_shape(const wgnn_session *session, size_t index, size_t *rows, size_t *columns);

/**
 * Copies an output. `count` must be its rows times its columns.
 */
wgnn_status wgnn_session_read_output(const wgnn_session *session, size_t index, float *values, size_t count);

/**
 * Where it runs, for people. The name says so if the adapter is software.
 */
wgnn_status wgnn_session_device_name(const wgnn_session *session, const char **name);

/**
 * Gives the failure that moved the session to the CPU, or NULL if none has.
 */
wgnn_status wgnn_session_fallback(const wgnn_session *session, const char **cause);

/**
 * Runs the sample that an exported model holds, and fails unless this device gives PyTorch's answer.
 */
wgnn_status wgnn_session_check_sample(const wgnn_session *session);

void wgnn_session_free(wgnn_session *session);

/**
 * The place and the cause of this thread's latest failure. It is never NULL, and lasts until the next failure.
 */
const char *wgnn_last_error(void);

/**
 * Sends warnings, such as of unused weights, to `handler`, on any thread. With NULL, the default, they go nowhere.
 */
void wgnn_set_warning_handler(wgnn_warning_handler handler, void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WGNN_H */
