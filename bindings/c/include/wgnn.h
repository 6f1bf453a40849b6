/* wgnn: graph neural networks on any GPU.
 *
 * A function that can fail returns a status, and wgnn_last_error() then returns the reason. A failed call leaves its
 * handles unchanged, and sets *out to NULL if it was to create a handle. No pointer may be NULL, unless the function
 * says so or the pointer is to an array of zero elements. Strings are UTF-8. Matrices are row-major. The library
 * keeps no pointer that it is passed, but for the outputs of wgnn_session_start. Handles may be freed in any order.
 *
 * Any thread may call any function. Several threads may use a handle at once if all of them pass it as const.
 *
 * Generated from bindings/c/src by `scripts/generate c-header`. */

#ifndef WGNN_H
#define WGNN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WGNN_VERSION_NUMBER(major, minor, patch) ((major) * 10000 + (minor) * 100 + (patch))
/* For tests such as `#if WGNN_VERSION >= WGNN_VERSION_NUMBER(0, 1, 0)`. */
#define WGNN_VERSION WGNN_VERSION_NUMBER(WGNN_VERSION_MAJOR, WGNN_VERSION_MINOR, WGNN_VERSION_PATCH)

/**
 * The version that this header is of. `wgnn_version` returns that of the library.
 */
#define WGNN_VERSION_MAJOR 0

#define WGNN_VERSION_MINOR 1

#define WGNN_VERSION_PATCH 0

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
    /**
     * No adapter matches the name, as when one whose id was saved has gone.
     */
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
    /**
     * `wgnn_session_cancel` ended the run.
     */
    WGNN_ERROR_CANCELLED = 10,
} wgnn_status;

/**
 * What kind of hardware an adapter is.
 */
typedef enum {
    WGNN_ADAPTER_DISCRETE = 0,
    WGNN_ADAPTER_INTEGRATED = 1,
    /**
     * Hardware that does not say which, as under OpenGL or in a virtual machine.
     */
    WGNN_ADAPTER_OTHER = 2,
    /**
     * A driver that computes on the CPU, more slowly than the device "cpu".
     */
    WGNN_ADAPTER_SOFTWARE = 3,
} wgnn_adapter_class;

/**
 * Which call sets an input. Every output is `WGNN_ROLE_VALUES`.
 */
typedef enum {
    /**
     * A matrix, for `wgnn_graph_set_field`.
     */
    WGNN_ROLE_VALUES = 0,
    /**
     * A list of edges, for `wgnn_graph_set_edges`.
     */
    WGNN_ROLE_EDGES = 1,
    /**
     * The number of each node's graph, for `wgnn_graph_set_batch`. Without it, the nodes are one graph.
     */
    WGNN_ROLE_BATCH = 2,
} wgnn_role;

/**
 * What a tensor has a row for.
 */
typedef enum {
    WGNN_ROWS_NODES = 0,
    WGNN_ROWS_EDGES = 1,
    WGNN_ROWS_GRAPHS = 2,
    /**
     * It has `row_count` rows on any graph.
     */
    WGNN_ROWS_FIXED = 3,
    /**
     * Rows that the model derives. `wgnn_session_shape_on` counts them.
     */
    WGNN_ROWS_COMPUTED = 4,
    /**
     * As many as the caller likes, as a list of node numbers has.
     */
    WGNN_ROWS_ANY = 5,
} wgnn_rows;

/**
 * PyTorch's type for a tensor's values. Fields and outputs are passed as floats, whichever it is.
 */
typedef enum {
    WGNN_TYPE_FLOAT32 = 0,
    WGNN_TYPE_INT64 = 1,
    WGNN_TYPE_BOOL = 2,
} wgnn_data_type;

/**
 * A norm of all of a matrix's values, taken as one vector.
 */
typedef enum {
    WGNN_NORM_L1 = 0,
    WGNN_NORM_L2 = 1,
    WGNN_NORM_MAX = 2,
} wgnn_norm;

/**
 * How the terms of a row are combined. An empty row gives zeros under each.
 */
typedef enum {
    WGNN_REDUCE_SUM = 0,
    WGNN_REDUCE_MEAN = 1,
    WGNN_REDUCE_MAX = 2,
    WGNN_REDUCE_MIN = 3,
} wgnn_reduce;

/**
 * The adapters of this machine, best first. The CPU is not among them, and is always there.
 */
typedef struct wgnn_adapters wgnn_adapters;

/**
 * A dense matrix on a device.
 */
typedef struct wgnn_dense wgnn_dense;

/**
 * A GPU adapter, the CPU, or the slow double-precision reference. Sessions on different threads may share a device.
 */
typedef struct wgnn_device wgnn_device;

/**
 * A directed graph with its fields. Messages flow from source to target.
 */
typedef struct wgnn_graph wgnn_graph;

/**
 * A trained network. What it gives pointers to is valid until it is freed.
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
 * A sparse matrix on a device. It never changes.
 */
typedef struct wgnn_sparse wgnn_sparse;

/**
 * An adapter. Later releases may add members at the end.
 */
typedef struct {
    /**
     * What an app saves, and later passes to `wgnn_device_open`. It outlasts a driver's update.
     */
    const char *id;
    const char *name;
    /**
     * "vulkan", "metal", "dx12" or "gl".
     */
    const char *backend;
    wgnn_adapter_class adapter_class;
} wgnn_adapter_info;

/**
 * The rows of an input. The library reads them during the call that they are passed to, and keeps no pointer.
 */
typedef struct {
    const char *name;
    const float *values;
    size_t rows;
    size_t columns;
    /**
     * The floats from the start of one row to that of the next, as in an array of vertices. 0 means `columns`.
     */
    size_t stride;
} wgnn_input;

/**
 * One of a model's inputs or outputs. A string that does not apply to it is empty, as is the type of node in a graph
 * without types. Later releases may add members at the end.
 */
typedef struct {
    /**
     * PyTorch's name: an argument of `forward`, or a key of its result.
     */
    const char *name;
    wgnn_role role;
    wgnn_rows rows;
    /**
     * The number of values in a row, or 0 if no weight of a hand-written model fixes it. A list of edges has 2.
     */
    size_t width;
    wgnn_data_type data_type;
    /**
     * Unless it is 0, the values pick rows of a table, and any whole number from 0 that is below it is valid.
     */
    size_t limit;
    bool is_optional;
    /**
     * For `WGNN_ROWS_NODES`.
     */
    const char *node_type;
    /**
     * For `WGNN_ROWS_EDGES`: the input that is the list, and the types of node at its ends.
     */
    const char *edge_list;
    const char *source_type;
    const char *target_type;
    /**
     * For `WGNN_ROWS_FIXED`.
     */
    size_t row_count;
} wgnn_tensor_info;

/**
 * A type of node that a model has. Later releases may add members at the end.
 */
typedef struct {
    /**
     * It is empty in a model for graphs without types.
     */
    const char *name;
    /**
     * Unless it is 0, the model has weights for each node, and takes only this number of them.
     */
    size_t count;
} wgnn_node_type_info;

/**
 * Room for an output, which a run writes straight to. It must be initialised, and must not overlap another output.
 */
typedef struct {
    const char *name;
    float *values;
    size_t rows;
    size_t columns;
    /**
     * As in `wgnn_input`. What lies between the rows is left alone.
     */
    size_t stride;
} wgnn_output;

/**
 * Is called once a run that was started has ended, on a thread of the library's, with the `context` that was passed to
 * `wgnn_session_start`. It must not throw, or use the session: wake the thread that will call `wgnn_session_wait`.
 */
typedef void (*wgnn_done_handler)(void *context);

/**
 * Settings of `wgnn_session_run_nodes`. Zero is the default of each member.
 */
typedef struct {
    /**
     * The output that is wanted, if the model has several.
     */
    const char *output;
    /**
     * The nodes that run together.
     */
    size_t batch_size;
    /**
     * For each of `hops`, the edges to sample into a node, or SIZE_MAX for all. With no hops the rows are exact.
     */
    const size_t *fan_out;
    size_t hops;
    uint64_t seed;
    /**
     * The bytes of node features to keep on the GPU from call to call.
     */
    uint64_t cache_bytes;
} wgnn_node_options;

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

wgnn_status wgnn_adapters_new(wgnn_adapters **out);

wgnn_status wgnn_adapters_count(const wgnn_adapters *adapters, size_t *count);

/**
 * Sets `*info` to adapter `index`. It is valid until the list is freed.
 */
wgnn_status wgnn_adapters_get(const wgnn_adapters *adapters, size_t index, const wgnn_adapter_info **info);

/**
 * Frees the list. Like every `wgnn_*_free` function, this does nothing if it is passed NULL.
 */
void wgnn_adapters_free(wgnn_adapters *adapters);

/**
 * Opens the device called `name`: "auto" (the best hardware GPU, or else the CPU), "gpu", "cpu", "reference", or an
 * adapter's id, its number or part of its name. If no adapter matches, it returns `WGNN_ERROR_NO_ADAPTER`.
 */
wgnn_status wgnn_device_open(const char *name, wgnn_device **out);

/**
 * Sets `*name` to the device's display name, which is valid until the device is freed.
 */
wgnn_status wgnn_device_name(const wgnn_device *device, const char **name);

/**
 * Keeps the tuning entries of sessions that are made from now on in the folder `path`, which is made when it is first
 * written to. The default is WGNN_DB, or a folder in the user's home, which a sandboxed app does not have.
 */
wgnn_status wgnn_device_set_tuning_folder(wgnn_device *device, const char *path);

/**
 * Keeps compiled pipelines in the folder `path`, or nowhere if it is NULL. The default is WGNN_CACHE, or a folder in
 * the user's home. Only Vulkan has such a cache.
 */
wgnn_status wgnn_device_set_cache_folder(wgnn_device *device, const char *path);

void wgnn_device_free(wgnn_device *device);

/**
 * Sets the number of threads that the library computes with on the CPU, in this whole process. 0 is the default, a
 * thread for each core. Call it before anything else, so that no other threads are started.
 */
wgnn_status wgnn_set_threads(size_t count);

wgnn_status wgnn_threads(size_t *count);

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
 * Sets a field: one of a model's inputs, such as "x", "edge_attr" or "x.author". `values` has a row for each node, each
 * edge or each graph of the batch, so set the edges and the batch first.
 *
 * Setting a field again is the call for new features: the next run keeps all that it derived from the edges.
 */
wgnn_status wgnn_graph_set_field(wgnn_graph *graph, const char *name, const float *values, size_t rows, size_t columns);

/**
 * Sets several fields, whose rows may have a stride.
 */
wgnn_status wgnn_graph_set_fields(wgnn_graph *graph, const wgnn_input *fields, size_t count);

/**
 * Adds a list of edges that the graph does not have yet, such as "edge_index.author.writes.paper" or
 * "edge_label_index".
 */
wgnn_status wgnn_graph_add_edges(wgnn_graph *graph,
                                 const char *name,
                                 const uint32_t *sources,
                                 const uint32_t *targets,
                                 size_t num_edges);

/**
 * Sets the list of edges `name`, such as "edge_index". If the graph has that list, it is replaced, and the fields that
 * had a row for each of its edges are dropped. All other fields stay.
 */
wgnn_status wgnn_graph_set_edges(wgnn_graph *graph,
                                 const char *name,
                                 const uint32_t *sources,
                                 const uint32_t *targets,
                                 size_t num_edges);

/**
 * Puts edges after those of the list `name`. `fields` has their rows of each field of that list. All other values stay.
 */
wgnn_status wgnn_graph_append_edges(wgnn_graph *graph,
                                    const char *name,
                                    const uint32_t *sources,
                                    const uint32_t *targets,
                                    size_t num_edges,
                                    const wgnn_input *fields,
                                    size_t num_fields);

/**
 * Removes each edge of the list `name` that goes from some `sources[i]` to `targets[i]`, repeated ones included. The
 * other edges keep their order and their values.
 */
wgnn_status wgnn_graph_remove_edges(wgnn_graph *graph,
                                    const char *name,
                                    const uint32_t *sources,
                                    const uint32_t *targets,
                                    size_t count);

/**
 * As `wgnn_graph_remove_edges`, for the edges at these positions of the list.
 */
wgnn_status wgnn_graph_remove_edges_at(wgnn_graph *graph, const char *name, const size_t *positions, size_t count);

/**
 * Marks `graph` as a batch, in which node `i` belongs to graph `batch[i]`. Pass NULL for `node_type` if the graph has
 * no node types.
 */
wgnn_status wgnn_graph_set_batch(wgnn_graph *graph, const char *node_type, const uint32_t *batch, size_t num_nodes);

/**
 * Sets `*count` to the number of nodes of `node_type`, or of all types if that is NULL.
 */
wgnn_status wgnn_graph_node_count(const wgnn_graph *graph, const char *node_type, size_t *count);

/**
 * Sets `*count` to the number of edges in the list `name`, or in "edge_index" of all types if that is NULL.
 */
wgnn_status wgnn_graph_edge_count(const wgnn_graph *graph, const char *name, size_t *count);

/**
 * Sets `*count` to the number of graphs in the batch, which is 1 if the graph is no batch.
 */
wgnn_status wgnn_graph_graph_count(const wgnn_graph *graph, size_t *count);

/**
 * Copies the ends of the list `name`, which must have `count` edges, in their order.
 */
wgnn_status wgnn_graph_read_edges(const wgnn_graph *graph,
                                  const char *name,
                                  uint32_t *sources,
                                  uint32_t *targets,
                                  size_t count);

/**
 * Creates a graph that shares the data of `graph`. A change to either leaves the other as it is.
 */
wgnn_status wgnn_graph_clone(const wgnn_graph *graph, wgnn_graph **out);

/**
 * As `wgnn_graph_load`, from the `size` bytes at `bytes`.
 */
wgnn_status wgnn_graph_from_memory(const void *bytes, size_t size, wgnn_graph **out);

/**
 * Writes the graph as a .npz with PyG's field names.
 */
wgnn_status wgnn_graph_save(const wgnn_graph *graph, const char *path);

/**
 * Splits the nodes into `parts` with few edges between them, and sets `owners[i]` to the part of node `i`. `count` is
 * the number of nodes. Those of several types follow each other in the order of the types' names.
 */
wgnn_status wgnn_graph_partition(const wgnn_graph *graph, size_t parts, uint32_t *owners, size_t count);

void wgnn_graph_free(wgnn_graph *graph);

/**
 * Loads a model. For a single-file model, pass NULL for `weights_path`. Otherwise `path` is a model.json, and
 * `weights_path` is its weights file.
 */
wgnn_status wgnn_model_load(const char *path, const char *weights_path, wgnn_model **out);

/**
 * Loads a single-file model from the `size` bytes at `bytes`.
 */
wgnn_status wgnn_model_from_memory(const void *bytes, size_t size, wgnn_model **out);

wgnn_status wgnn_model_input_count(const wgnn_model *model, size_t *count);

/**
 * Sets `*info` to input `index`, in the order of `forward`.
 */
wgnn_status wgnn_model_input(const wgnn_model *model, size_t index, const wgnn_tensor_info **info);

wgnn_status wgnn_model_output_count(const wgnn_model *model, size_t *count);

/**
 * Sets `*info` to output `index`, in the order of `forward`'s result.
 */
wgnn_status wgnn_model_output(const wgnn_model *model, size_t index, const wgnn_tensor_info **info);

wgnn_status wgnn_model_node_type_count(const wgnn_model *model, size_t *count);

/**
 * Sets `*info` to the type of node `index`. A model for graphs without types has one.
 */
wgnn_status wgnn_model_node_type(const wgnn_model *model, size_t index, const wgnn_node_type_info **info);

/**
 * Sets `*value` to the entry `key` of the metadata in the model's file, or to NULL if there is none.
 */
wgnn_status wgnn_model_metadata(const wgnn_model *model, const char *key, const char **value);

/**
 * Creates a graph for `model`, with `counts[i]` nodes of its type `i`, and no inputs yet. The graph takes the model's
 * inputs under their names, and refuses any other field.
 */
wgnn_status wgnn_model_new_graph(const wgnn_model *model, const size_t *counts, size_t num_types, wgnn_graph **out);

/**
 * As `wgnn_graph_load`, for a file whose arrays have the names of the model's inputs.
 */
wgnn_status wgnn_model_load_graph(const wgnn_model *model, const char *path, wgnn_graph **out);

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
 * Runs the model on `graph` with `inputs` in the place of its fields of those names, and waits. `graph` stays as it is.
 *
 * Only the `outputs` are computed, and they are unspecified after a failure. An output may lie where an input does.
 * If there are none, the session computes and keeps all, as in `wgnn_session_run`.
 */
wgnn_status wgnn_session_run_with(wgnn_session *session,
                                  const wgnn_graph *graph,
                                  const wgnn_input *inputs,
                                  size_t num_inputs,
                                  const wgnn_output *outputs,
                                  size_t num_outputs);

/**
 * As `wgnn_session_run_with`, but returns once the inputs are copied, and goes on on a thread of the library's.
 *
 * `graph` and `inputs` may be changed or freed at once. The outputs' values must stay valid, and untouched, until
 * `wgnn_session_wait` or `wgnn_session_free` has returned. Until then the session takes only those two calls, and
 * `wgnn_session_is_done` and `wgnn_session_cancel`. `on_done` may be NULL.
 */
wgnn_status wgnn_session_start(wgnn_session *session,
                               const wgnn_graph *graph,
                               const wgnn_input *inputs,
                               size_t num_inputs,
                               const wgnn_output *outputs,
                               size_t num_outputs,
                               wgnn_done_handler on_done,
                               void *context);

/**
 * Sets `*is_done` to false while a run that was started has not ended.
 */
wgnn_status wgnn_session_is_done(const wgnn_session *session, bool *is_done);

/**
 * Asks a run that was started to end at its next step, and returns at once. `wgnn_session_wait` then returns
 * `WGNN_ERROR_CANCELLED`, unless the run had ended. Work that the GPU has been given is not taken back.
 */
wgnn_status wgnn_session_cancel(const wgnn_session *session);

/**
 * Waits for the run that was started, and returns its status.
 */
wgnn_status wgnn_session_wait(wgnn_session *session);

/**
 * Computes the output's rows for `nodes`, in this order, from only the part of `graph` that they depend on. They are
 * then the session's output 0. `options` may be NULL.
 */
wgnn_status wgnn_session_run_nodes(wgnn_session *session,
                                   const wgnn_graph *graph,
                                   const uint32_t *nodes,
                                   size_t count,
                                   const wgnn_node_options *options);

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
 * Sets `*rows` and `*columns` to the shape that the output `name` has on `graph`. It plans as a run would.
 */
wgnn_status wgnn_session_shape_on(wgnn_session *session,
                                  const wgnn_graph *graph,
                                  const char *name,
                                  size_t *rows,
                                  size_t *columns);

/**
 * Measures configurations of the model's kernels on `graph` for about `milliseconds`, stores the fastest in the
 * device's tuning folder, and uses them from then on. On the CPU it does nothing.
 */
wgnn_status wgnn_session_tune(wgnn_session *session, const wgnn_graph *graph, uint64_t milliseconds);

/**
 * Replaces the weight `name` by `count` values, which must be as many as it has. The session keeps its plan.
 */
wgnn_status wgnn_session_set_weight(wgnn_session *session, const char *name, const float *values, size_t count);

/**
 * Sets `*count` to the number of outputs: 1 for most models, and 0 before the first run.
 */
wgnn_status wgnn_session_output_count(const wgnn_session *session, size_t *count);

/**
 * Sets `*name` to the name of output `index`, as `wgnn_model_output` has it.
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

/**
 * Frees a session. If it has a run that was started, that is cancelled and waited for.
 */
void wgnn_session_free(wgnn_session *session);

/**
 * Copies `rows` × `columns` finite values to `device`. If `values` is NULL, the matrix is zeros.
 */
wgnn_status wgnn_dense_new(const wgnn_device *device,
                           const float *values,
                           size_t rows,
                           size_t columns,
                           wgnn_dense **out);

wgnn_status wgnn_dense_shape(const wgnn_dense *dense, size_t *rows, size_t *columns);

/**
 * Copies the matrix to `values`. `count` must equal its rows times its columns.
 */
wgnn_status wgnn_dense_read(const wgnn_dense *dense, float *values, size_t count);

/**
 * Sets `y` to `own` × `y` + `factor` × `x`, on the device. If `x` is NULL, it only scales `y`.
 */
wgnn_status wgnn_dense_scale_and_add(wgnn_dense *y, float own, float factor, const wgnn_dense *x);

/**
 * Sets `*result` to the sum of the products of the values of `x` and `y`, which have one shape.
 */
wgnn_status wgnn_dense_dot(const wgnn_dense *x, const wgnn_dense *y, double *result);

/**
 * Sets `*result` to a norm of `x`. `norm` is a `wgnn_norm`.
 */
wgnn_status wgnn_dense_norm(const wgnn_dense *x, int norm, double *result);

void wgnn_dense_free(wgnn_dense *dense);

/**
 * Copies a matrix in compressed rows to `device`. `offsets` has `rows` + 1 entries and ascends from 0, and the
 * `indices` of each row ascend.
 */
wgnn_status wgnn_sparse_new(const wgnn_device *device,
                            size_t rows,
                            size_t columns,
                            const uint32_t *offsets,
                            const uint32_t *indices,
                            const float *values,
                            wgnn_sparse **out);

/**
 * Sets the matrix's rows and columns, and the number of its stored entries.
 */
wgnn_status wgnn_sparse_shape(const wgnn_sparse *sparse, size_t *rows, size_t *columns, size_t *entries);

/**
 * Copies the values of the `count` stored entries to `values`, row by row.
 */
wgnn_status wgnn_sparse_read_values(const wgnn_sparse *sparse, float *values, size_t count);

wgnn_status wgnn_sparse_transpose(const wgnn_sparse *sparse, wgnn_sparse **out);

/**
 * Sets `y`, which has the product's shape, to the matrix product `a` `x`. `reduce` is a `wgnn_reduce`.
 */
wgnn_status wgnn_sparse_spmm(const wgnn_sparse *a, const wgnn_dense *x, int reduce, wgnn_dense *y);

/**
 * Creates the matrix with the entries of `pattern`, and the values that `left` times the transpose of `right` has there.
 */
wgnn_status wgnn_sparse_sddmm(const wgnn_sparse *pattern,
                              const wgnn_dense *left,
                              const wgnn_dense *right,
                              wgnn_sparse **out);

/**
 * Creates the matrix with the softmax of each row's stored entries. A score of minus infinity masks its entry.
 */
wgnn_status wgnn_sparse_edge_softmax(const wgnn_sparse *scores, wgnn_sparse **out);

void wgnn_sparse_free(wgnn_sparse *sparse);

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
