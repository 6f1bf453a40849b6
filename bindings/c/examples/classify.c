/* Prints the class that a model gives each node of a graph.
 *
 *     cc classify.c $(pkg-config --cflags --libs wgnn) -o classify
 *     ./classify MODEL GRAPH [DEVICE] */

#include <stdio.h>
#include <stdlib.h>
#include <wgnn.h>

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: classify MODEL GRAPH [DEVICE]\n");
        return 2;
    }
    wgnn_device *device = NULL;
    wgnn_model *model = NULL;
    wgnn_graph *graph = NULL;
    wgnn_session *session = NULL;
    size_t nodes = 0, classes = 0;

    /* WGNN_OK is zero, so this stops at the first failure. */
    bool failed = wgnn_device_open(argc > 3 ? argv[3] : "auto", &device) || wgnn_model_load(argv[1], NULL, &model) ||
                  wgnn_graph_load(argv[2], &graph) || wgnn_session_new(device, model, NULL, &session) ||
                  wgnn_session_run(session, graph) || wgnn_session_output_shape(session, 0, &nodes, &classes);
    float *scores = calloc(nodes * classes, sizeof(float));
    failed = failed || wgnn_session_read_output(session, 0, scores, nodes * classes);

    if (failed) {
        fprintf(stderr, "error: %s\n", wgnn_last_error());
    }
    for (size_t node = 0; node < nodes && !failed; node++) {
        const float *row = scores + node * classes;
        size_t best = 0;
        for (size_t other = 1; other < classes; other++) {
            best = row[other] > row[best] ? other : best;
        }
        printf("node %zu is of class %zu\n", node, best);
    }

    free(scores);
    wgnn_session_free(session);
    wgnn_graph_free(graph);
    wgnn_model_free(model);
    wgnn_device_free(device);
    return failed;
}
