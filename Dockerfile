# docker build --target slim -t tensord .         add --build-arg CUDA_ARCH=90 for one kind of GPU
# docker build --target full -t tensord:full .    with cuBLAS, cuDNN and NVRTC

FROM nvidia/cuda:13.0.0-cudnn-devel-ubuntu24.04 AS build
ARG CUDA_ARCH=all
WORKDIR /source
COPY deploy/install-dependencies deploy/
RUN deploy/install-dependencies build
COPY . .
RUN deploy/container/root slim /slim CUDA_ARCH="$CUDA_ARCH" && \
    deploy/container/root libraries /libraries

FROM scratch AS slim
COPY --from=build /slim /
ENV PATH=/usr/bin
# GKE mounts the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV NVIDIA_REQUIRE_CUDA=cuda>=13.0
ENV NVIDIA_VISIBLE_DEVICES=all
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV CUDA_CACHE_PATH=/tmp/cuda
ENV TENSORD_KERNEL_CACHE=/tmp/kernels
ENV TENSORD_LISTEN=0.0.0.0:8000
# Whoever is given the socket's volume may connect, as any user.
ENV TENSORD_SOCKET_MODE=666
ENV TENSORD_METRICS_LISTEN=127.0.0.1:8002
ENV TENSORD_STATE_DIR=/var/lib/tensord
USER 10001:10001
VOLUME /var/lib/tensord
# For the two caches, in a container that is otherwise read-only.
VOLUME /tmp
EXPOSE 8000
HEALTHCHECK --start-period=5m CMD ["tensorctl", "request", "GET", "/v2/health/ready", "--url", "http://127.0.0.1:8002"]
ENTRYPOINT ["tensord"]

FROM slim AS full
COPY --from=build /libraries /
