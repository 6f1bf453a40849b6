// Runs frames of any model, on random inputs that it builds from the model's own description.
//
// Usage: frames MODEL [ADAPTER] [FRAMES]. ADAPTER is a saved id, "cpu" or "gpu". Without it, the user picks one.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include <wgnn.hpp>

constexpr size_t NODES = 100, EDGES = 400;
// For an input that takes any width. Heads must share the columns equally, so it has many divisors.
constexpr size_t WIDTH = 12;

// A linear congruential generator, which stands in for an app's own data.
static uint32_t random_below(size_t limit) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (state >> 8) % limit;
}

static std::vector<uint32_t> random_nodes(const wgnn::Graph &graph, const char *node_type, size_t count) {
    std::vector<uint32_t> nodes(count);
    std::ranges::generate(nodes, [limit = graph.node_count(node_type)] { return random_below(limit); });
    return nodes;
}

// An input with its buffer, which a `wgnn_input` only points to.
struct Field {
    wgnn_tensor_info info;
    std::vector<float> values;

    // Every type is passed as float. Floats are positive, because a model may read them as the weights of edges.
    wgnn_input fill(size_t rows) {
        const size_t columns = info.width ? info.width : WIDTH;
        values.resize(rows * columns);
        for (float &value : values) {
            if (info.limit) value = random_below(info.limit);
            else if (info.data_type == WGNN_TYPE_FLOAT32) value = (1 + random_below(1000)) / 1000.0f;
            else value = random_below(2);
        }
        return wgnn::input(info.name, values, columns);
    }
};

struct Result {
    const char *name;
    wgnn::Shape shape;
    std::vector<float> values;
};

static size_t row_count(const wgnn::Graph &graph, const wgnn_tensor_info &input) {
    switch (input.rows) {
    case WGNN_ROWS_NODES: return graph.node_count(input.node_type);
    case WGNN_ROWS_EDGES: return graph.edge_count(input.edge_list);
    case WGNN_ROWS_GRAPHS: return graph.graph_count();
    case WGNN_ROWS_FIXED: return input.row_count;
    case WGNN_ROWS_ANY: return NODES;
    default: throw std::runtime_error(std::string("cannot count the rows of ") + input.name);
    }
}

// Returns the id of the adapter that the user picks. An app saves the id, since the order of the list may change.
static std::string pick_adapter() {
    const char *classes[] = {"discrete", "integrated", "other", "software"};
    // The CPU is always there, and is not among the adapters.
    std::puts("0: the CPU, id cpu");
    std::vector<std::string> ids{"cpu"};
    for (const wgnn::Adapter &adapter : wgnn::adapters()) {
        std::printf("%zu: %s (%s, %s), id %s\n", ids.size(), adapter.name.c_str(), adapter.backend.c_str(),
                    classes[adapter.adapter_class], adapter.id.c_str());
        ids.push_back(adapter.id);
    }
    std::puts("Which number?");
    size_t number = 0;
    if (std::scanf("%zu", &number) == 1 && number < ids.size()) return ids[number];
    throw std::runtime_error("expected a number from the list");
}

static void describe(const char *heading, const wgnn_tensor_info &tensor) {
    const char *rows[] = {"nodes", "edges", "graphs", "fixed", "computed", "any"};
    const char *types[] = {"float32", "int64", "bool"};
    std::printf("%s %s: %s, width %s, %s", heading, tensor.name, rows[tensor.rows],
                tensor.width ? std::to_string(tensor.width).c_str() : "any", types[tensor.data_type]);
    if (tensor.limit) std::printf(", below %zu", tensor.limit);
    std::puts(tensor.is_optional ? ", optional" : "");
}

int main(int argc, char **argv) try {
    if (argc < 2) throw std::runtime_error("usage: frames MODEL [ADAPTER] [FRAMES]");
    const auto model = wgnn::Model::load(argv[1]);
    const int frames = argc > 3 ? std::atoi(argv[3]) : 100;
    if (frames < 1) throw std::runtime_error("FRAMES must be a whole number above 0");
    wgnn::Session session(wgnn::Device(argc > 2 ? argv[2] : pick_adapter()), model);
    for (const auto &input : model.inputs()) describe("input", input);
    for (const auto &output : model.outputs()) describe("output", output);

    // A type of node has a count only if the model has weights for each node.
    std::vector<size_t> counts;
    for (const auto &type : model.node_types()) counts.push_back(type.count ? type.count : NODES);
    wgnn::Graph graph = model.new_graph(counts);

    // Optional inputs are given too, so that every output has what it needs. The edges and the batch come first,
    // because they decide how many rows the fields have.
    std::vector<wgnn_tensor_info> lists;
    std::vector<Field> fields;
    for (const auto &input : model.inputs()) {
        if (input.role == WGNN_ROLE_EDGES) {
            graph.set_edges(input.name, {random_nodes(graph, input.source_type, EDGES),
                                         random_nodes(graph, input.target_type, EDGES)});
            lists.push_back(input);
        } else if (input.role == WGNN_ROLE_BATCH) {
            graph.set_batch(std::vector<uint32_t>(row_count(graph, input), 0), input.node_type);
        } else {
            fields.push_back({input, {}});
        }
    }
    for (Field &field : fields) graph.set_fields({field.fill(row_count(graph, field.info))});

    std::vector<Result> results;
    for (const auto &output : model.outputs()) results.push_back({output.name, {}, {}});
    for (int frame = 0; frame < frames; frame++) {
        // The oldest edges go. Two frames add as many as they remove, so the size varies but does not grow.
        const size_t added = frame % 2 == 0 ? 6 : 2;
        for (const auto &list : lists) {
            const auto sources = random_nodes(graph, list.source_type, added);
            const auto targets = random_nodes(graph, list.target_type, added);
            std::vector<wgnn_input> rows;
            for (Field &field : fields) {
                if (std::string(field.info.edge_list) == list.name) rows.push_back(field.fill(added));
            }
            graph.remove_edges_at(list.name, {0, 1, 2, 3});
            graph.append_edges(list.name, {sources, targets}, rows);
        }
        // An edge keeps the values that it was added with. All other fields change.
        for (Field &field : fields) {
            if (field.info.rows != WGNN_ROWS_EDGES) graph.set_fields({field.fill(row_count(graph, field.info))});
        }

        // An output's rows may follow the edges. A vector keeps its memory as it shrinks.
        std::vector<wgnn_output> outputs;
        for (Result &result : results) {
            result.shape = session.shape_on(graph, result.name);
            result.values.resize(result.shape.rows * result.shape.columns);
            outputs.push_back(wgnn::output(result.name, result.values, result.shape.columns));
        }
        session.run_with(graph, {}, outputs);
    }

    std::printf("after %d frames on %s:\n", frames, session.device_name().c_str());
    for (const auto &[name, shape, values] : results) {
        const double mean = std::accumulate(values.begin(), values.end(), 0.0) / std::max<size_t>(values.size(), 1);
        std::printf("%s: %zu x %zu, mean %.4f\n", name, shape.rows, shape.columns, mean);
    }
} catch (const std::exception &cause) {
    std::fprintf(stderr, "%s\n", cause.what());
    return 1;
}
