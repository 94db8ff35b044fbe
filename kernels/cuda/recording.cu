// A recording is a CUDA graph.
#include "kernels/cuda/cuda.cuh"

#include <cstdlib>

namespace {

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
        work.queue(lane, work.context);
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
