# Any Debian or Ubuntu whose own repositories have the chosen LLVM.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
ARG LLVM=19
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        python3 python3-venv binutils llvm-${LLVM} libclang-rt-${LLVM}-dev \
    && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
ARG LLVM=19
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake ninja-build clang-${LLVM} llvm-${LLVM}-dev
# Either of pip's two variables can point to a CPU build of torch, which is gigabytes smaller.
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PACKAGES="torch==2.13.0 triton==3.7.1"
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ${PACKAGES}
COPY . /source
RUN /opt/venv/bin/pip install --no-cache-dir /source

FROM runtime
COPY --from=build /opt/venv /opt/venv
COPY examples /opt/triton-san/examples
RUN useradd --create-home triton && install -d -o triton /work
# The cache is in /tmp so that `docker run --user` works for a user with no home.
ENV PATH=/opt/venv/bin:$PATH TRITON_CACHE_DIR=/tmp/triton-cache
USER triton
WORKDIR /work
ENTRYPOINT ["triton-san"]
CMD ["--help"]
