// A recording is a CUDA graph.
#include "kernels/cuda/cuda.cuh"

#include <algorithm>
#include <cstdlib>

namespace {

// The nodes that the next one to be captured will wait for.
struct Tails {
    static constexpr size_t MOST = 16;

    cudaGraphNode_t nodes[MOST];
    size_t count;
};

} // namespace

struct Capture {
    Tails others; // within a branch, those from before it; after it, the branch's own
};

namespace {

void add_tails(Lane *lane, Tails &tails) {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t *nodes = nullptr;
    size_t count = 0;
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData *edges = nullptr;
    cuda_note(lane, cudaStreamGetCaptureInfo(cuda_stream(lane), &status, nullptr, nullptr, &nodes,
                                             &edges, &count));
#else
    cuda_note(lane, cudaStreamGetCaptureInfo(cuda_stream(lane), &status, nullptr, nullptr, &nodes,
                                             &count));
#endif
    if (count > Tails::MOST - tails.count) cuda_note(lane, cudaErrorNotSupported);
    for (size_t i = 0; cuda_lane(lane)->error == cudaSuccess && i < count; i++)
        if (std::count(tails.nodes, tails.nodes + tails.count, nodes[i]) == 0)
            tails.nodes[tails.count++] = nodes[i];
}

void set_tails(Lane *lane, Tails &tails) {
    cuda_note(lane,
              cudaStreamUpdateCaptureDependencies(cuda_stream(lane), tails.nodes,
#if CUDART_VERSION >= 13000
                                                  nullptr,
#endif
                                                  tails.count, cudaStreamSetCaptureDependencies));
}

// About what the driver keeps of a graph on the host.
constexpr size_t BYTES_PER_GRAPH = 16 << 10;
constexpr size_t BYTES_PER_NODE = 4 << 10;

struct CudaRecording {
    Recording base;
    cudaGraphExec_t graph;
};

// A failure here leaves no error behind: the work is then queued as usual, which reports a real
// one.
cudaGraphExec_t capture(Lane *lane, Work work, size_t *node_count) {
    cudaStream_t stream = cuda_stream(lane);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) == cudaSuccess) {
        Capture state = {};
        cuda_lane(lane)->capture = &state;
        work.queue(lane, work.context);
        cuda_lane(lane)->capture = nullptr;
        cuda_note(lane, cudaStreamEndCapture(stream, &graph));
    }
    const bool is_whole = graph && cuda_lane(lane)->error == cudaSuccess &&
                          cudaGraphGetNodes(graph, nullptr, node_count) == cudaSuccess;
    if (is_whole && cudaGraphInstantiate(&runnable, graph) != cudaSuccess) runnable = nullptr;
    if (graph) cudaGraphDestroy(graph);
    cuda_lane(lane)->error = cudaSuccess;
    cudaGetLastError();
    return runnable;
}

} // namespace

Recording *cuda_record(Lane *lane, Work work) {
    if (cuda_lane(lane)->error != cudaSuccess) return nullptr;
    auto *recording = static_cast<CudaRecording *>(malloc(sizeof(CudaRecording)));
    size_t node_count = 0;
    cudaGraphExec_t graph = recording ? capture(lane, work, &node_count) : nullptr;
    if (!graph) {
        free(recording);
        return nullptr;
    }
    *recording = {{BYTES_PER_GRAPH + node_count * BYTES_PER_NODE}, graph};
    return &recording->base;
}

// A branch's beginning saves the stream's tails, its end swaps them with those, and a join waits
// for both.
void cuda_branch(Lane *lane, Branching branching) {
    Capture *capture = cuda_lane(lane)->capture;
    if (!capture || cuda_lane(lane)->error != cudaSuccess) return;
    Tails next = capture->others;
    capture->others = {};
    add_tails(lane, branching == BRANCH_JOIN ? next : capture->others);
    if (branching != BRANCH_BEGIN) set_tails(lane, next);
}

void cuda_replay(Lane *lane, const Recording *recording) {
    if (cuda_lane(lane)->error != cudaSuccess) return;
    cuda_note(lane, cudaGraphLaunch(reinterpret_cast<const CudaRecording *>(recording)->graph,
                                    cuda_stream(lane)));
}

void cuda_forget(Backend *backend, Recording *recording) {
    cuda_enter(backend);
    cudaGraphExecDestroy(reinterpret_cast<CudaRecording *>(recording)->graph);
    free(recording);
}
