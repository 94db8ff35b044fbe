// Work that a lane has seen before becomes a CUDA graph. The key holds every address, shape and
// parameter, so a graph is never stale: work that differs in any of them has another key.
#include "kernels/cuda/cuda.cuh"

#include <algorithm>
#include <cstdlib>
#include <cstring>

static void forget(Recording *recording) {
    if (recording->graph) cudaGraphExecDestroy(recording->graph);
    free(recording->key);
    *recording = {};
}

void cuda_forget_recordings(Lane *lane) {
    for (Recording &recording : cuda_lane(lane)->recordings) forget(&recording);
}

// Moves it to the front. A new one takes the place of the one that was used longest ago.
static Recording *find_recording(CudaLane *lane, const Replay *replay) {
    Recording *first = lane->recordings;
    const auto matches = [&](const Recording &recording) {
        return recording.key_bytes == replay->key_bytes &&
               memcmp(recording.key, replay->key, replay->key_bytes) == 0;
    };
    Recording *found = std::find_if(first, first + MAX_RECORDINGS - 1, matches);
    std::rotate(first, found, found + 1);
    if (matches(*first)) return first;
    forget(first);
    first->key = malloc(replay->key_bytes);
    if (!first->key) return first;
    first->key_bytes = replay->key_bytes;
    memcpy(first->key, replay->key, first->key_bytes);
    return first;
}

// A failure costs only the graph: the work is then queued as usual, which reports any real error.
static cudaGraphExec_t record(Lane *lane, const Replay *replay) {
    cudaStream_t stream = cuda_stream(lane);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) == cudaSuccess) {
        replay->queue(lane, replay->context);
        cuda_note(lane, cudaStreamEndCapture(stream, &graph));
    }
    const bool is_whole = graph && cuda_lane(lane)->error == cudaSuccess;
    if (is_whole && cudaGraphInstantiate(&runnable, graph) != cudaSuccess) runnable = nullptr;
    if (graph) cudaGraphDestroy(graph);
    cuda_lane(lane)->error = cudaSuccess;
    cudaGetLastError();
    return runnable;
}

void cuda_replay(Lane *lane, const Replay *replay) {
    // Recording costs as much as several runs.
    constexpr unsigned RUNS_BEFORE_RECORDING = 2;
    cudaStream_t stream = cuda_stream(lane);
    if (cuda_lane(lane)->error != cudaSuccess) return;
    Recording *recording = find_recording(cuda_lane(lane), replay);
    if (recording->runs++ == RUNS_BEFORE_RECORDING) recording->graph = record(lane, replay);
    if (recording->graph)
        cuda_note(lane, cudaGraphLaunch(recording->graph, stream));
    else
        replay->queue(lane, replay->context);
}
