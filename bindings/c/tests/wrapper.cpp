// wgnn.hpp, and through it the calls of wgnn.h that interface.c does not make. usage: wrapper FIXTURES DEVICE SCRATCH

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>
#include <wgnn.hpp>

#define EXPECT(...)                                                       \
    do {                                                                  \
        if (!(__VA_ARGS__)) {                                             \
            std::fprintf(stderr, "line %d: not %s\n", __LINE__, #__VA_ARGS__); \
            std::exit(1);                                                 \
        }                                                                 \
    } while (0)
#define FAILS(status, part, ...) EXPECT(fails(status, part, [&] { __VA_ARGS__; }))
#define REFUSED(part, ...) FAILS(WGNN_ERROR_INPUT, part, __VA_ARGS__)

using Floats = std::vector<float>;
using Numbers = std::vector<uint32_t>;
using namespace std::string_literals;

static std::string fixtures, scratch;

template <class Work> static bool fails(wgnn_status status, const char *part, Work work) {
    try {
        work();
    } catch (const wgnn::Error &error) {
        const bool is_it = error.status() == status && std::string(error.what()).find(part) != std::string::npos;
        if (!is_it) std::fprintf(stderr, "%d: %s\n", error.status(), error.what());
        return is_it;
    }
    return false;
}

static bool near(std::span<const float> actual, std::span<const float> expected) {
    auto close = [](float a, float b) { return std::fabs(a - b) <= 1e-4f * std::fmax(1.0f, std::fabs(b)); };
    return !actual.empty() && std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), close);
}

static wgnn::Graph small_graph(const wgnn::Model &model) {
    wgnn::Graph graph = model.new_graph({3});
    graph.set_edges("links", {{0, 1}, {1, 2}});
    graph.set_field("x", Floats{1, 2, 3, 4, 0, 1, 0, 1, -1, 0, 2, 0}, 4);
    graph.set_field("w", Floats{0.5f, 2}, 1);
    graph.set_field("kind", Floats{0, 4, 2}, 1);
    graph.set_field("u", Floats{1, 2}, 2);
    return graph;
}

static void descriptions(const wgnn::Model &model) {
    const auto inputs = model.inputs(), outputs = model.outputs();
    EXPECT(inputs.size() == 6 && inputs[1].name == "links"s && inputs[1].role == WGNN_ROLE_EDGES);
    EXPECT(inputs[2].name == "w"s && inputs[2].rows == WGNN_ROWS_EDGES && inputs[2].edge_list == "links"s && inputs[2].width == 1);
    EXPECT(inputs[3].data_type == WGNN_TYPE_INT64 && inputs[3].limit == 5 && inputs[4].is_optional);
    EXPECT(outputs.size() == 3 && outputs[2].name == "energy"s && outputs[2].rows == WGNN_ROWS_GRAPHS && outputs[2].width == 2);
    EXPECT(model.node_types().size() == 1 && model.metadata("wgnn.python") && !model.metadata("absent"));
    REFUSED("one for each type of node", model.new_graph({1, 2}));
    REFUSED("its inputs are", small_graph(model).set_field("weights", Floats{1, 2}, 1));
    REFUSED("do not make rows", small_graph(model).set_field("x", Floats{1, 2, 3}, 2));
    FAILS(WGNN_ERROR_NO_ADAPTER, "no adapter has the id", wgnn::Device("vulkan-old-card@0"));
}

static void graphs(const wgnn::Model &model, wgnn::Session &session) {
    REFUSED("`x` (a row per node, 4 wide), `links`", session.run(model.new_graph({3})));
    const wgnn::Graph first = small_graph(model);
    wgnn::Graph graph = first.clone();
    const Floats weights{7, 8};
    REFUSED("their rows of `w`", graph.append_edges("links", {{2}, {0}}));
    graph.append_edges("links", {{2, 2}, {0, 1}}, {wgnn::input("w", weights, 1)});
    EXPECT(graph.edge_count() == 4 && first.edge_count("links") == 2 && graph.node_count() == 3 && graph.graph_count() == 1);
    EXPECT(session.shape_on(graph, "stress") == wgnn::Shape{4, 1} && graph.read_edges("links").second == Numbers{1, 2, 0, 1});
    graph.remove_edges("links", {{2}, {0}});
    graph.remove_edges_at("links", {2});
    const auto expected = session.run(first);
    EXPECT(expected[1].name == "stress" && session.run(graph)[1].values == expected[1].values);

    graph.save(scratch + "/saved.npz");
    std::vector<char> bytes(std::filesystem::file_size(scratch + "/saved.npz"));
    std::ifstream(scratch + "/saved.npz", std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    std::vector<wgnn::Graph> pair;
    pair.push_back(wgnn::Graph::load(scratch + "/saved.npz"));
    pair.push_back(wgnn::Graph::from_memory(std::as_bytes(std::span(bytes))));
    const wgnn::Graph both = wgnn::Graph::batch(pair);
    EXPECT(near(session.run(both)[2].row(1), expected[2].values) && both.partition(2).size() == 6);
    EXPECT(session.run(model.load_graph(fixtures + "/springs.npz"))[2].rows == 3);
    EXPECT(near(session.run_nodes(first, {2}, {"classes", 0, nullptr, 0, 0, 0}).values, expected[0].row(2)));
}

static void borrowed_arrays(const wgnn::Model &model, wgnn::Session &session) {
    const wgnn::Graph graph = small_graph(model);
    wgnn::Graph changed = graph.clone();
    changed.set_field("x", Floats(12, 0.25f), 4);
    const auto expected = session.run(changed);
    // Each vertex has four features, three classes, and a float that nothing may touch.
    Floats vertices(3 * 8, 0.25f), stress(2);
    const auto classes = wgnn::output("classes", std::span(vertices).subspan(4), 3, 8);
    session.run_with(graph, {wgnn::input("x", vertices, 4, 8)}, {wgnn::output("stress", stress, 1), classes});
    EXPECT(near(stress, expected[1].values) && near(std::span(vertices).subspan(20, 3), expected[0].row(2)) && vertices[7] == 0.25f);
    REFUSED("expected room for 2 × 1", session.run_with(graph, {}, {wgnn::output("stress", vertices, 1)}));
    REFUSED("no output `strain`", session.run_with(graph, {}, {wgnn::output("strain", stress, 1)}));
}

static void runs_that_do_not_block(const wgnn::Device &device, const wgnn::Model &model) {
    Floats stress(2);
    wgnn::Session session(device, model);
    const auto expected = session.run(small_graph(model));
    std::atomic<bool> is_told = false;
    auto tell = [](void *flag) { static_cast<std::atomic<bool> *>(flag)->store(true); };
    session.start(small_graph(model), {}, {wgnn::output("stress", stress, 1)}, tell, &is_told);
    REFUSED("wgnn_session_wait", session.run(small_graph(model)));
    while (!is_told) std::this_thread::yield();
    EXPECT(session.is_done() && session.wait().empty() && near(stress, expected[1].values));
    REFUSED("no run was started", session.wait());

    // It takes far longer to plan than `cancel` takes to be called.
    const size_t nodes = 200000;
    wgnn::Graph large = model.new_graph({nodes});
    large.set_edges("links", {{0}, {1}});
    large.set_fields({wgnn::input("x", Floats(4 * nodes), 4), wgnn::input("kind", Floats(nodes), 1)});
    large.set_fields({wgnn::input("w", Floats{1}, 1), wgnn::input("u", Floats{1, 1}, 2)});
    session.start(large);
    session.cancel();
    FAILS(WGNN_ERROR_CANCELLED, "interrupted", session.wait());
    session.start(small_graph(model));
    EXPECT(near(session.wait()[0].values, expected[0].values));
    session.set_weight("cls.weight", Floats(24));
    session.set_weight("cls.bias", Floats{1, 2, 3});
    EXPECT(near(session.run(small_graph(model))[0].row(1), Floats{1, 2, 3}));
    REFUSED("expected the shape", session.set_weight("cls.bias", Floats{1}));
    // Its destructor cancels and waits.
    session.start(large);
}

static void sparse_kernels(const wgnn::Device &device) {
    const wgnn::Sparse a(device, 3, {0, 2, 3}, {0, 2, 1}, {1, 2, 3});
    wgnn::Dense x(device, Floats{1, 10, 100}, 1), y(device, wgnn::Shape{2, 1});
    a.spmm(x, y);
    EXPECT(y.read() == Floats{201, 30} && y.norm(WGNN_NORM_MAX) == 201 && x.dot(x) == 10101);
    y.scale_and_add(1, -0.5f, y);
    y.scale(2);
    a.transpose().spmm(y, x, WGNN_REDUCE_MEAN);
    EXPECT(x.read() == Floats{201, 90, 402} && a.transpose().shape() == wgnn::Shape{3, 2});
    EXPECT(a.sddmm(y, x).read_values() == Floats{201 * 201, 201 * 402, 30 * 90});
    EXPECT(near(a.edge_softmax().read_values(), Floats{0.268941f, 0.731059f, 1}));
    REFUSED("expected a 2 × 1 matrix", a.spmm(x, x));
    REFUSED("malformed", wgnn::Sparse(device, 3, {0, 1}, {7}, {1}));
    EXPECT(wgnn_sparse_spmm(a.get(), x.get(), 9, y.get()) == WGNN_ERROR_INPUT);
}

int main(int argc, char **argv) {
    EXPECT(argc == 4);
    fixtures = argv[1], scratch = argv[3];
    const bool is_adapter = argv[2] == "gpu"s;
    wgnn::set_threads(3);
    EXPECT(wgnn::threads() == 3);
    wgnn::Device device(is_adapter ? wgnn::adapters().at(0).id : argv[2]);
    EXPECT(!is_adapter || device.name().starts_with(wgnn::adapters()[0].name));
    device.set_tuning_folder(scratch + "/tuning");
    device.set_cache_folder(std::nullopt);

    const auto model = wgnn::Model::load(fixtures + "/springs.safetensors");
    wgnn::Session session(device, model, wgnn::Options().set_timeout(60000));
    session.check_sample();
    if (is_adapter) descriptions(model);
    graphs(model, session);
    borrowed_arrays(model, session);
    runs_that_do_not_block(device, model);
    sparse_kernels(device);
    session.tune(small_graph(model), 1);
    EXPECT(std::filesystem::exists(scratch + "/tuning") == is_adapter && !session.fallback());
}
