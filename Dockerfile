# Any Debian or Ubuntu whose own repositories have the chosen LLVM.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# Only this stage has an LLVM. The image gets what it needs of that from the wheel.
FROM runtime AS build
ARG LLVM=19
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        clang-${LLVM} llvm-${LLVM}-dev libclang-rt-${LLVM}-dev lld-${LLVM} liblld-${LLVM}-dev zlib1g-dev libzstd-dev
# Either of pip's two variables can point to a CPU build of torch, which is gigabytes smaller.
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PACKAGES="torch==2.13.0 triton==3.7.1"
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ${PACKAGES}
COPY . /source
RUN /source/build.sh wheel --llvm /usr/lib/llvm-${LLVM} && /opt/venv/bin/pip install --no-cache-dir /source/dist/*.whl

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
