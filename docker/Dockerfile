# docker build -f docker/Dockerfile -t hearth .
# docker build -f docker/Dockerfile -t hearth:cuda --target cuda .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
WORKDIR /src
COPY scripts scripts
COPY mk/setup.mk mk/
RUN scripts/install-packages make dpkg-dev && make -f mk/setup.mk setup
COPY . .
RUN make -j"$(nproc)" deb DEB=/hearth.deb

# NVIDIA publishes its libraries as wheels. The driver comes from the container runtime.
FROM build AS build-cuda
RUN scripts/install-packages python3-pip ca-certificates \
    && pip install --quiet --no-cache-dir --no-deps --target /wheels --requirement docker/cuda-wheels.txt \
    && cd /wheels/nvidia && mv cudnn/lib/* nccl/lib/* cu13/lib/ && mv cudnn/include/* nccl/include/* cu13/include/ \
    && ln -s lib cu13/lib64 && cd /src \
    && make -j"$(nproc)" CUDA_HOME=/wheels/nvidia/cu13 build/hearth-cuda.so && strip build/hearth-cuda.so \
    && mkdir /cuda && cd /wheels/nvidia/cu13/lib \
    && mv libcudart.so.13 libnvrtc.so.13 libnvrtc-builtins.so.* libcublasLt.so.13 libnccl.so.2 \
        libcudnn.so.9 libcudnn_graph.so.9 libcudnn_heuristic.so.9 libcudnn_engines_*.so.9 /cuda/

FROM ${BASE} AS runtime
COPY --from=build /hearth.deb /tmp/
RUN apt-get update -qq && apt-get install -qq --no-install-recommends /tmp/hearth.deb \
    && apt-get clean && rm -rf /tmp/hearth.deb /var/lib/apt/lists/* \
    && cp -r /usr/share/hearth/models /models && install -d -o 10001 -g 0 -m 0770 /state
ENV HEARTH_REPOSITORY=/models HEARTH_STATE=/state HEARTH_HOST=0.0.0.0 XDG_CACHE_HOME=/state/.cache
USER 10001:0
VOLUME /state
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=120s CMD ["hearth", "health"]
ENTRYPOINT ["hearth"]
CMD ["serve"]

FROM runtime AS cuda
COPY --from=build-cuda /cuda /usr/lib/hearth/cuda
COPY --from=build-cuda /src/build/hearth-cuda.so /usr/lib/hearth/
ENV LD_LIBRARY_PATH=/usr/lib/hearth/cuda:/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
