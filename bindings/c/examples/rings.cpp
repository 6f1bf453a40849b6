// Loads a model from memory, and scores another graph on each call: rings of growing size, with six features a node.
//
//     cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
//     build/rings MODEL [DEVICE]

#include <wgnn.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

constexpr size_t features = 6;

void check(wgnn_status status) {
    if (status != WGNN_OK) {
        throw std::runtime_error(wgnn_last_error());
    }
}

// The handle that `call` makes of the arguments, which `release` frees in the end.
template <typename Handle, typename Call, typename... Arguments>
auto make(void (*release)(Handle *), Call call, Arguments... arguments) {
    Handle *handle = nullptr;
    check(call(arguments..., &handle));
    return std::unique_ptr<Handle, void (*)(Handle *)>(handle, release);
}

auto ring(uint32_t nodes) {
    std::vector<uint32_t> sources, targets;
    std::vector<float> x(nodes * features);
    for (uint32_t node = 0; node < nodes; node++) {
        sources.insert(sources.end(), {node, (node + 1) % nodes});
        targets.insert(targets.end(), {(node + 1) % nodes, node});
        x[node * features + node % features] = 1;
    }
    auto graph = make(wgnn_graph_free, wgnn_graph_new, nodes, sources.data(), targets.data(), sources.size());
    check(wgnn_graph_set_field(graph.get(), "x", x.data(), nodes, features));
    return graph;
}

}  // namespace

int main(int argc, char **argv) try {
    std::ifstream file(argc > 1 ? argv[1] : "", std::ios::binary);
    if (!file) {
        throw std::runtime_error("usage: rings MODEL [DEVICE]");
    }
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    auto model = make(wgnn_model_free, wgnn_model_from_memory, bytes.data(), bytes.size());
    auto device = make(wgnn_device_free, wgnn_device_open, argc > 2 ? argv[2] : "auto");
    auto session = make(wgnn_session_free, wgnn_session_new, device.get(), model.get(), nullptr);

    // With room for the largest, no later call allocates on the device.
    check(wgnn_session_specialize(session.get(), ring(8).get()));
    for (uint32_t nodes = 3; nodes <= 8; nodes++) {
        size_t rows = 0, columns = 0;
        check(wgnn_session_run(session.get(), ring(nodes).get()));
        check(wgnn_session_output_shape(session.get(), 0, &rows, &columns));
        std::vector<float> scores(rows * columns);
        check(wgnn_session_read_output(session.get(), 0, scores.data(), scores.size()));
        std::cout << "a ring of " << nodes << " scores " << scores.at(0) << '\n';
    }
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
