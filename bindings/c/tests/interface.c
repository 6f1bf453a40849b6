/* The first calls of a C program, used rightly and wrongly. wrapper.cpp has the others. usage: interface FIXTURES DEVICE */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wgnn.h>

wgnn_status wgnn_test_panic(void);

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: not %s (last error: %s)\n", __LINE__, #condition, wgnn_last_error()); \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) EXPECT((call) == WGNN_OK)
#define REFUSED(call, part) EXPECT((call) == WGNN_ERROR_INPUT && strstr(wgnn_last_error(), part))

static const char *fixtures;

static const char *fixture(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", fixtures, name);
    return path;
}

/* A single-file model with no weights but one that no layer reads. Its layers are JSON inside a JSON string. */
static wgnn_model *described(const char *layers) {
    char file[1024] = {0};
    int length = sprintf(file + 8,
                         "{\"__metadata__\":{\"wgnn.model\":\"{\\\"format\\\":1,\\\"layers\\\":[%s]}\"},"
                         "\"spare\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}",
                         layers);
    file[0] = (char)(length % 256);
    file[1] = (char)(length / 256);
    wgnn_model *model;
    REFUSED(wgnn_model_from_memory(file, 8 + length, &model), "");
    EXPECT(model == NULL);
    OK(wgnn_model_from_memory(file, 12 + length, &model));
    return model;
}

static void count_warning(const char *message, void *count) {
    *(int *)count += strstr(message, "spare") != NULL;
}

static void expect_output(wgnn_session *session, const wgnn_graph *graph, const float *expected, size_t count) {
    float actual[8], written[8] = {0};
    size_t outputs, rows, columns;
    OK(wgnn_session_run(session, graph));
    OK(wgnn_session_output_count(session, &outputs));
    OK(wgnn_session_output_shape(session, 0, &rows, &columns));
    if (outputs == 1) {
        REFUSED(wgnn_session_run_into(session, graph, written, rows + 1, columns), "expected room for");
        OK(wgnn_session_run_into(session, graph, written, rows, columns));
        EXPECT(memcmp(written, expected, count * sizeof(float)) == 0);
    } else {
        REFUSED(wgnn_session_run_into(session, graph, written, rows, columns), "several outputs");
    }
    OK(wgnn_session_run(session, graph));
    OK(wgnn_session_read_output(session, 0, actual, count));
    EXPECT(memcmp(actual, expected, count * sizeof(float)) == 0);
}

static void graphs_in_memory(const wgnn_device *device) {
    const uint32_t sources[] = {0, 1, 0}, targets[] = {1, 2, 2}, batch[] = {0, 1, 1};
    const float x[] = {1, 2, 4}, bad[] = {1, NAN, 3};
    int warnings = 0;
    wgnn_set_warning_handler(count_warning, &warnings);
    wgnn_model *model = described("{\\\"type\\\":\\\"LGConv\\\",\\\"normalize\\\":false},{\\\"type\\\":\\\"global_add_pool\\\"}");
    wgnn_set_warning_handler(NULL, NULL);
    EXPECT(warnings == 1);
    wgnn_session *session;
    OK(wgnn_session_new(device, model, NULL, &session));
    wgnn_model_free(model);

    wgnn_graph *graph, *both;
    REFUSED(wgnn_graph_new(2, sources, targets, 3, &graph), "node 2");
    REFUSED(wgnn_graph_new(3, NULL, targets, 3, &graph), "sources: expected 3 elements, found NULL");
    REFUSED(wgnn_graph_new(3, sources, targets, SIZE_MAX, &graph), "too many");
    REFUSED(wgnn_graph_new(SIZE_MAX, NULL, NULL, 0, &graph), "nodes");
    REFUSED(wgnn_graph_new(3, sources, targets, 3, NULL), "out");
    OK(wgnn_graph_new(3, sources, targets, 3, &graph));
    REFUSED(wgnn_session_run(session, graph), "lacks the input `x`");
    OK(wgnn_graph_set_field(graph, "x", x, 3, 1));
    REFUSED(wgnn_graph_set_field(graph, "x", x, 1, 3), "expected 3 rows");
    REFUSED(wgnn_graph_set_field(graph, "x", x, SIZE_MAX, 2), "too many");
    REFUSED(wgnn_graph_set_field(graph, "x", bad, 3, 1), "NaN");
    REFUSED(wgnn_graph_set_field(graph, "\xff", x, 3, 1), "UTF-8");
    REFUSED(wgnn_graph_set_field(graph, "x", (const float *)(const void *)((const char *)x + 1), 2, 1), "aligned");
    REFUSED(wgnn_graph_set_field(NULL, "x", x, 3, 1), "graph");
    REFUSED(wgnn_graph_set_batch(graph, NULL, batch, 2), "expected 3 entries");
    expect_output(session, graph, (const float[]){4}, 1);

    OK(wgnn_graph_set_batch(graph, NULL, batch, 3));
    REFUSED(wgnn_graph_batch((const wgnn_graph *[]){graph, NULL}, 2, &both), "NULL");
    wgnn_graph *pair[] = {graph, graph};
    OK(wgnn_graph_batch((const wgnn_graph *const *)pair, 2, &pair[0]));
    both = pair[0];
    OK(wgnn_session_specialize(session, both));
    expect_output(session, both, (const float[]){0, 4, 0, 4}, 4);

    float room[8];
    size_t rows, columns;
    REFUSED(wgnn_session_read_output(session, 0, room, 3), "expected 4 × 1 values, found 3");
    REFUSED(wgnn_session_read_output(session, 0, NULL, 4), "NULL");
    REFUSED(wgnn_session_output_shape(session, 1, &rows, &columns), "below 1");
    REFUSED(wgnn_session_output_shape(session, 0, &rows, NULL), "columns");
    REFUSED(wgnn_session_run(session, NULL), "graph");
    REFUSED(wgnn_session_read_output(session, 0, room, 4), "latest run failed");
    wgnn_graph_free(graph);
    wgnn_graph_free(both);
    wgnn_session_free(session);
}

static void typed_graphs(const wgnn_device *device) {
    wgnn_model *model = described("{\\\"type\\\":\\\"ReLU\\\"}");
    wgnn_graph *graph;
    wgnn_session *session;
    const char *name;
    size_t count;
    OK(wgnn_graph_new_typed((const char *[]){"a", "b"}, (const size_t[]){1, 2}, 2, &graph));
    OK(wgnn_graph_add_edges(graph, "edge_index.a.to.b", (const uint32_t[]){0}, (const uint32_t[]){1}, 1));
    REFUSED(wgnn_graph_add_edges(graph, "edge_index.b.to.a", (const uint32_t[]){0}, (const uint32_t[]){1}, 1), "node 1");
    REFUSED(wgnn_graph_add_edges(graph, "edge_index.a.to.b", NULL, NULL, 0), "already has");
    REFUSED(wgnn_graph_set_fields(graph, &(wgnn_input){"x.a", NULL, 1, 2, 1}, 1), "stride of 2");
    REFUSED(wgnn_graph_set_fields(graph, &(wgnn_input){NULL, NULL, 1, 2, 0}, 1), "name");
    OK(wgnn_graph_set_field(graph, "x.a", (const float[]){-1, 5}, 1, 2));
    OK(wgnn_graph_set_field(graph, "x.b", (const float[]){1, 2}, 2, 1));
    OK(wgnn_session_new(device, model, NULL, &session));
    expect_output(session, graph, (const float[]){0, 5}, 2);
    OK(wgnn_session_output_count(session, &count));
    OK(wgnn_session_output_name(session, 1, &name));
    EXPECT(count == 2 && strcmp(name, "b") == 0);
    wgnn_session_free(session);
    wgnn_graph_free(graph);
    wgnn_model_free(model);
}

static void files_and_options(const wgnn_device *device, bool is_adapter) {
    wgnn_model *model;
    wgnn_options *options;
    wgnn_session *session;
    REFUSED(wgnn_model_load(fixture("missing"), NULL, &model), "missing");
    REFUSED(wgnn_model_load(NULL, NULL, &model), "path");
    OK(wgnn_model_load(fixture("sampled.safetensors"), NULL, &model));
    REFUSED(wgnn_session_new(NULL, model, NULL, &session), "device");
    OK(wgnn_options_new(&options));
    OK(wgnn_options_set_half_precision(options, true));
    OK(wgnn_session_new(device, model, options, &session));
    OK(wgnn_session_check_sample(session));
    wgnn_session_free(session);
    OK(wgnn_options_set_memory_limit(options, 100));
    OK(wgnn_session_new(device, model, options, &session));
    EXPECT((wgnn_session_check_sample(session) == WGNN_OK) == !is_adapter);
    OK(wgnn_options_set_memory_limit(options, 1 << 30));
    wgnn_session_free(session);
    wgnn_model_free(model);

    /* No adapter finishes so much in no time. */
    enum { NODES = 1 << 20 };
    float *x = calloc(NODES * 8, sizeof(float));
    wgnn_graph *graph;
    const char *cause, *name;
    model = described("{\\\"type\\\":\\\"Softmax\\\"}");
    OK(wgnn_graph_new(is_adapter ? NODES : 1, NULL, NULL, 0, &graph));
    OK(wgnn_graph_set_field(graph, "x", x, is_adapter ? NODES : 1, 8));
    OK(wgnn_options_set_timeout(options, 0));
    for (int falls_back = 0; falls_back < 2; falls_back++) {
        OK(wgnn_options_set_fall_back_to_cpu(options, falls_back));
        OK(wgnn_session_new(device, model, options, &session));
        EXPECT(wgnn_session_run(session, graph) == (is_adapter && !falls_back ? WGNN_ERROR_TIMEOUT : WGNN_OK));
        OK(wgnn_session_fallback(session, &cause));
        OK(wgnn_session_device_name(session, &name));
        EXPECT((cause != NULL) == (is_adapter && falls_back));
        EXPECT((strcmp(name, "cpu") == 0) == (!is_adapter || falls_back));
        wgnn_session_free(session);
    }
    free(x);
    wgnn_graph_free(graph);
    wgnn_options_free(options);
    wgnn_model_free(model);
}

int main(int argc, char **argv) {
    wgnn_device *device;
    EXPECT(argc == 3 && strcmp(wgnn_last_error(), "") == 0 && strchr(wgnn_version(), '.'));
    fixtures = argv[1];
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", WGNN_VERSION_MAJOR, WGNN_VERSION_MINOR, WGNN_VERSION_PATCH);
    EXPECT(strcmp(version, wgnn_version()) == 0 && WGNN_VERSION >= WGNN_VERSION_NUMBER(0, 1, 0));
    EXPECT(wgnn_test_panic() == WGNN_ERROR_INTERNAL && strstr(wgnn_last_error(), "on purpose"));
    REFUSED(wgnn_device_open(NULL, &device), "name");
    OK(wgnn_device_open(argv[2], &device));
    graphs_in_memory(device);
    typed_graphs(device);
    files_and_options(device, strcmp(argv[2], "gpu") == 0);
    wgnn_device_free(device);
    wgnn_device_free(NULL);
    return 0;
}
