// wgnn for C++20: wgnn.h with handles that free themselves, spans, and exceptions.
//
// Each member calls the function of wgnn.h that has its name, which documents it. A failure throws wgnn::Error.
// Objects can be moved and not copied, and `get()` gives the C handle.

#ifndef WGNN_HPP
#define WGNN_HPP

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "wgnn.h"

namespace wgnn {

class Error : public std::runtime_error {
public:
    Error(wgnn_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    wgnn_status status() const noexcept { return status_; }

private:
    wgnn_status status_;
};

namespace detail {

inline void check(wgnn_status status) {
    if (status != WGNN_OK) throw Error(status, wgnn_last_error());
}

inline void require(bool holds, const std::string &message) {
    if (!holds) throw Error(WGNN_ERROR_INPUT, message);
}

// Returns what `function` stores through its last argument.
template <class Result, class Function, class... Arguments> Result returned(Function function, Arguments... arguments) {
    Result result{};
    check(function(arguments..., &result));
    return result;
}

template <class Raw, void (*Free)(Raw *)> class Handle {
public:
    // Takes ownership of `raw`.
    explicit Handle(Raw *raw) noexcept : raw_(raw) {}
    Raw *get() noexcept { return raw_.get(); }
    const Raw *get() const noexcept { return raw_.get(); }

private:
    struct Deleter {
        void operator()(Raw *raw) const noexcept { Free(raw); }
    };
    std::unique_ptr<Raw, Deleter> raw_;
};

// Returns the rows in `size` floats. The last row need not be followed by its padding.
inline size_t rows_in(const char *name, size_t size, size_t columns, size_t stride) {
    const size_t step = stride ? stride : columns;
    require(columns > 0 && step >= columns && (size % step == 0 || size % step >= columns),
            std::string(name) + ": " + std::to_string(size) + " values do not make rows of " + std::to_string(columns));
    return size / step + (size % step != 0);
}

} // namespace detail

// A span that can also be written as a list in braces, for the length of a call.
template <class T> struct Span : std::span<const T> {
    using std::span<const T>::span;
    Span(std::span<const T> items) : std::span<const T>(items) {}
    Span(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

// Rows of `columns` values, `stride` floats apart unless that is 0. It refers to `name` and to `values`.
inline wgnn_input input(const char *name, std::span<const float> values, size_t columns, size_t stride = 0) {
    return {name, values.data(), detail::rows_in(name, values.size(), columns, stride), columns, stride};
}

inline wgnn_output output(const char *name, std::span<float> values, size_t columns, size_t stride = 0) {
    return {name, values.data(), detail::rows_in(name, values.size(), columns, stride), columns, stride};
}

// Edge `i` goes from `sources[i]` to `targets[i]`.
struct Edges {
    Span<uint32_t> sources, targets;

    size_t size() const {
        detail::require(sources.size() == targets.size(), "targets: expected one for each source");
        return sources.size();
    }
};

struct Shape {
    size_t rows = 0, columns = 0;
    bool operator==(const Shape &) const = default;
};

// A matrix on the host, row by row.
struct Matrix {
    std::string name;
    size_t rows = 0, columns = 0;
    std::vector<float> values;

    std::span<const float> row(size_t index) const { return std::span(values).subspan(index * columns, columns); }
};

struct Adapter {
    std::string id, name, backend;
    wgnn_adapter_class adapter_class;
};

inline std::vector<Adapter> adapters() {
    const detail::Handle<wgnn_adapters, wgnn_adapters_free> list(detail::returned<wgnn_adapters *>(wgnn_adapters_new));
    std::vector<Adapter> all;
    for (size_t index = 0; index < detail::returned<size_t>(wgnn_adapters_count, list.get()); index++) {
        const auto *info = detail::returned<const wgnn_adapter_info *>(wgnn_adapters_get, list.get(), index);
        all.push_back({info->id, info->name, info->backend, info->adapter_class});
    }
    return all;
}

inline void set_threads(size_t count) { detail::check(wgnn_set_threads(count)); }
inline size_t threads() { return detail::returned<size_t>(wgnn_threads); }

class Device : public detail::Handle<wgnn_device, wgnn_device_free> {
public:
    explicit Device(const std::string &name = "auto")
        : Handle(detail::returned<wgnn_device *>(wgnn_device_open, name.c_str())) {}

    std::string name() const { return detail::returned<const char *>(wgnn_device_name, get()); }
    void set_tuning_folder(const std::string &path) { detail::check(wgnn_device_set_tuning_folder(get(), path.c_str())); }
    void set_cache_folder(const std::optional<std::string> &path) {
        detail::check(wgnn_device_set_cache_folder(get(), path ? path->c_str() : nullptr));
    }
};

class Graph : public detail::Handle<wgnn_graph, wgnn_graph_free> {
public:
    using Handle::Handle;
    Graph(size_t num_nodes, Edges edges)
        : Handle(detail::returned<wgnn_graph *>(wgnn_graph_new, num_nodes, edges.sources.data(), edges.targets.data(),
                                                edges.size())) {}

    static Graph typed(Span<const char *> names, Span<size_t> counts) {
        detail::require(names.size() == counts.size(), "counts: expected one for each name");
        return Graph(detail::returned<wgnn_graph *>(wgnn_graph_new_typed, names.data(), counts.data(), names.size()));
    }
    static Graph load(const std::string &path) { return Graph(detail::returned<wgnn_graph *>(wgnn_graph_load, path.c_str())); }
    static Graph from_memory(std::span<const std::byte> bytes) {
        return Graph(detail::returned<wgnn_graph *>(wgnn_graph_from_memory, bytes.data(), bytes.size()));
    }
    static Graph batch(std::span<const Graph> graphs) {
        std::vector<const wgnn_graph *> handles;
        for (const Graph &graph : graphs) handles.push_back(graph.get());
        return Graph(detail::returned<wgnn_graph *>(wgnn_graph_batch, handles.data(), handles.size()));
    }
    Graph clone() const { return Graph(detail::returned<wgnn_graph *>(wgnn_graph_clone, get())); }

    void set_field(const std::string &name, std::span<const float> values, size_t columns, size_t stride = 0) {
        set_fields({input(name.c_str(), values, columns, stride)});
    }
    void set_fields(Span<wgnn_input> fields) { detail::check(wgnn_graph_set_fields(get(), fields.data(), fields.size())); }
    void set_batch(Span<uint32_t> batch, const std::string &node_type = "") {
        detail::check(wgnn_graph_set_batch(get(), node_type.c_str(), batch.data(), batch.size()));
    }
    void set_edges(const std::string &name, Edges edges) {
        detail::check(wgnn_graph_set_edges(get(), name.c_str(), edges.sources.data(), edges.targets.data(), edges.size()));
    }
    void append_edges(const std::string &name, Edges edges, Span<wgnn_input> fields = {}) {
        detail::check(wgnn_graph_append_edges(get(), name.c_str(), edges.sources.data(), edges.targets.data(),
                                              edges.size(), fields.data(), fields.size()));
    }
    void remove_edges(const std::string &name, Edges edges) {
        detail::check(wgnn_graph_remove_edges(get(), name.c_str(), edges.sources.data(), edges.targets.data(), edges.size()));
    }
    void remove_edges_at(const std::string &name, Span<size_t> positions) {
        detail::check(wgnn_graph_remove_edges_at(get(), name.c_str(), positions.data(), positions.size()));
    }

    size_t node_count(const char *node_type = nullptr) const {
        return detail::returned<size_t>(wgnn_graph_node_count, get(), node_type);
    }
    size_t edge_count(const char *name = nullptr) const { return detail::returned<size_t>(wgnn_graph_edge_count, get(), name); }
    size_t graph_count() const { return detail::returned<size_t>(wgnn_graph_graph_count, get()); }

    // Returns the sources and the targets.
    std::pair<std::vector<uint32_t>, std::vector<uint32_t>> read_edges(const std::string &name) const {
        std::vector<uint32_t> sources(edge_count(name.c_str())), targets(sources.size());
        detail::check(wgnn_graph_read_edges(get(), name.c_str(), sources.data(), targets.data(), sources.size()));
        return {std::move(sources), std::move(targets)};
    }
    void save(const std::string &path) const { detail::check(wgnn_graph_save(get(), path.c_str())); }
    std::vector<uint32_t> partition(size_t parts) const {
        std::vector<uint32_t> owners(node_count());
        detail::check(wgnn_graph_partition(get(), parts, owners.data(), owners.size()));
        return owners;
    }
};

// The strings in what it returns are valid as long as the model is.
class Model : public detail::Handle<wgnn_model, wgnn_model_free> {
public:
    using Handle::Handle;

    static Model load(const std::string &path, const char *weights_path = nullptr) {
        return Model(detail::returned<wgnn_model *>(wgnn_model_load, path.c_str(), weights_path));
    }
    static Model from_memory(std::span<const std::byte> bytes) {
        return Model(detail::returned<wgnn_model *>(wgnn_model_from_memory, bytes.data(), bytes.size()));
    }

    std::vector<wgnn_tensor_info> inputs() const { return listed<wgnn_tensor_info>(wgnn_model_input_count, wgnn_model_input); }
    std::vector<wgnn_tensor_info> outputs() const { return listed<wgnn_tensor_info>(wgnn_model_output_count, wgnn_model_output); }
    std::vector<wgnn_node_type_info> node_types() const {
        return listed<wgnn_node_type_info>(wgnn_model_node_type_count, wgnn_model_node_type);
    }
    std::optional<std::string> metadata(const std::string &key) const {
        const char *value = detail::returned<const char *>(wgnn_model_metadata, get(), key.c_str());
        return value ? std::optional<std::string>(value) : std::nullopt;
    }

    Graph new_graph(Span<size_t> counts) const {
        return Graph(detail::returned<wgnn_graph *>(wgnn_model_new_graph, get(), counts.data(), counts.size()));
    }
    Graph load_graph(const std::string &path) const {
        return Graph(detail::returned<wgnn_graph *>(wgnn_model_load_graph, get(), path.c_str()));
    }

private:
    template <class Info, class Count, class Get> std::vector<Info> listed(Count count, Get entry) const {
        std::vector<Info> all;
        for (size_t index = 0; index < detail::returned<size_t>(count, get()); index++) {
            all.push_back(*detail::returned<const Info *>(entry, get(), index));
        }
        return all;
    }
};

class Options : public detail::Handle<wgnn_options, wgnn_options_free> {
public:
    Options() : Handle(detail::returned<wgnn_options *>(wgnn_options_new)) {}

    Options &set_half_precision(bool is_on) { return after(wgnn_options_set_half_precision(get(), is_on)); }
    Options &set_timeout(uint64_t milliseconds) { return after(wgnn_options_set_timeout(get(), milliseconds)); }
    Options &set_memory_limit(uint64_t bytes) { return after(wgnn_options_set_memory_limit(get(), bytes)); }
    Options &set_fall_back_to_cpu(bool is_on) { return after(wgnn_options_set_fall_back_to_cpu(get(), is_on)); }

private:
    Options &after(wgnn_status status) {
        detail::check(status);
        return *this;
    }
};

class Session : public detail::Handle<wgnn_session, wgnn_session_free> {
public:
    Session(const Device &device, const Model &model, const Options &options = Options())
        : Handle(detail::returned<wgnn_session *>(wgnn_session_new, device.get(), model.get(), options.get())) {}

    // Returns every output.
    std::vector<Matrix> run(const Graph &graph, Span<wgnn_input> inputs = {}) {
        run_with(graph, inputs, {});
        return kept_outputs();
    }
    void run_with(const Graph &graph, Span<wgnn_input> inputs, Span<wgnn_output> outputs) {
        detail::check(wgnn_session_run_with(get(), graph.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
    }
    Matrix run_nodes(const Graph &graph, Span<uint32_t> nodes, const wgnn_node_options &options = {}) {
        detail::check(wgnn_session_run_nodes(get(), graph.get(), nodes.data(), nodes.size(), &options));
        return std::move(kept_outputs().front());
    }

    // The arrays of `outputs` must outlive the run, so declare them before the session.
    void start(const Graph &graph, Span<wgnn_input> inputs = {}, Span<wgnn_output> outputs = {},
               wgnn_done_handler on_done = nullptr, void *context = nullptr) {
        detail::check(wgnn_session_start(get(), graph.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                                         on_done, context));
    }
    bool is_done() const { return detail::returned<bool>(wgnn_session_is_done, get()); }
    void cancel() const { detail::check(wgnn_session_cancel(get())); }
    // Returns every output, unless `start` was given room for some.
    std::vector<Matrix> wait() {
        detail::check(wgnn_session_wait(get()));
        return kept_outputs();
    }

    Shape shape_on(const Graph &graph, const std::string &name) {
        Shape shape;
        detail::check(wgnn_session_shape_on(get(), graph.get(), name.c_str(), &shape.rows, &shape.columns));
        return shape;
    }
    void specialize(const Graph &graph) { detail::check(wgnn_session_specialize(get(), graph.get())); }
    void tune(const Graph &graph, uint64_t milliseconds) { detail::check(wgnn_session_tune(get(), graph.get(), milliseconds)); }
    void set_weight(const std::string &name, std::span<const float> values) {
        detail::check(wgnn_session_set_weight(get(), name.c_str(), values.data(), values.size()));
    }
    void check_sample() const { detail::check(wgnn_session_check_sample(get())); }
    std::string device_name() const { return detail::returned<const char *>(wgnn_session_device_name, get()); }
    std::optional<std::string> fallback() const {
        const char *cause = detail::returned<const char *>(wgnn_session_fallback, get());
        return cause ? std::optional<std::string>(cause) : std::nullopt;
    }

private:
    std::vector<Matrix> kept_outputs() const {
        std::vector<Matrix> all(detail::returned<size_t>(wgnn_session_output_count, get()));
        for (size_t index = 0; index < all.size(); index++) {
            Matrix &own = all[index];
            own.name = detail::returned<const char *>(wgnn_session_output_name, get(), index);
            detail::check(wgnn_session_output_shape(get(), index, &own.rows, &own.columns));
            own.values.resize(own.rows * own.columns);
            detail::check(wgnn_session_read_output(get(), index, own.values.data(), own.values.size()));
        }
        return all;
    }
};

class Dense : public detail::Handle<wgnn_dense, wgnn_dense_free> {
public:
    Dense(const Device &device, std::span<const float> values, size_t columns)
        : Handle(detail::returned<wgnn_dense *>(wgnn_dense_new, device.get(), values.data(),
                                                detail::rows_in("values", values.size(), columns, 0), columns)) {}
    // A matrix of zeros.
    Dense(const Device &device, Shape shape)
        : Handle(detail::returned<wgnn_dense *>(wgnn_dense_new, device.get(), nullptr, shape.rows, shape.columns)) {}

    Shape shape() const {
        Shape shape;
        detail::check(wgnn_dense_shape(get(), &shape.rows, &shape.columns));
        return shape;
    }
    std::vector<float> read() const {
        std::vector<float> values(shape().rows * shape().columns);
        detail::check(wgnn_dense_read(get(), values.data(), values.size()));
        return values;
    }
    void scale(float factor) { detail::check(wgnn_dense_scale_and_add(get(), factor, 0, nullptr)); }
    void scale_and_add(float own, float factor, const Dense &x) {
        detail::check(wgnn_dense_scale_and_add(get(), own, factor, x.get()));
    }
    double dot(const Dense &other) const { return detail::returned<double>(wgnn_dense_dot, get(), other.get()); }
    double norm(wgnn_norm kind = WGNN_NORM_L2) const { return detail::returned<double>(wgnn_dense_norm, get(), kind); }
};

class Sparse : public detail::Handle<wgnn_sparse, wgnn_sparse_free> {
public:
    using Handle::Handle;
    Sparse(const Device &device, size_t columns, Span<uint32_t> offsets, Span<uint32_t> indices, Span<float> values)
        : Handle(uploaded(device, columns, offsets, indices, values)) {}

    Shape shape() const { return sizes().first; }
    std::vector<float> read_values() const {
        std::vector<float> values(sizes().second);
        detail::check(wgnn_sparse_read_values(get(), values.data(), values.size()));
        return values;
    }
    Sparse transpose() const { return Sparse(detail::returned<wgnn_sparse *>(wgnn_sparse_transpose, get())); }
    void spmm(const Dense &x, Dense &y, wgnn_reduce reduce = WGNN_REDUCE_SUM) const {
        detail::check(wgnn_sparse_spmm(get(), x.get(), reduce, y.get()));
    }
    Sparse sddmm(const Dense &left, const Dense &right) const {
        return Sparse(detail::returned<wgnn_sparse *>(wgnn_sparse_sddmm, get(), left.get(), right.get()));
    }
    Sparse edge_softmax() const { return Sparse(detail::returned<wgnn_sparse *>(wgnn_sparse_edge_softmax, get())); }

private:
    static wgnn_sparse *uploaded(const Device &device, size_t columns, Span<uint32_t> offsets, Span<uint32_t> indices,
                                 Span<float> values) {
        detail::require(!offsets.empty() && offsets.back() == indices.size() && values.size() == indices.size(),
                        "expected as many indices and values as the last offset says");
        return detail::returned<wgnn_sparse *>(wgnn_sparse_new, device.get(), offsets.size() - 1, columns, offsets.data(),
                                               indices.data(), values.data());
    }
    std::pair<Shape, size_t> sizes() const {
        Shape shape;
        const size_t entries = detail::returned<size_t>(wgnn_sparse_shape, get(), &shape.rows, &shape.columns);
        return {shape, entries};
    }
};

} // namespace wgnn

#endif
