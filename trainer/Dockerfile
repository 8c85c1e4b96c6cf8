# The trainer's image. `spotrl image push` builds it; by hand, build from the repository's root.
# Docker Hub limits pulls, which a shared build machine soon runs into.
ARG BASE=public.ecr.aws/docker/library/python:3.11-slim-bookworm
# Or that stage as it was pushed before, so that new code is a layer of a few megabytes.
ARG PACKAGES=packages

FROM ${BASE} AS packages

# "cpu", or "gpu" for the usual build of torch, which brings its own CUDA libraries.
ARG VARIANT=cpu
ARG CPU_TORCH_INDEX=https://download.pytorch.org/whl/cpu

ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PIP_CONSTRAINT=/opt/spotrl/packages.txt \
    PIP_NO_CACHE_DIR=1 \
    PYTHONPATH=/opt/spotrl \
    PYTHONUNBUFFERED=1

# Triton, which torch's GPU build brings, compiles its launchers as it runs.
RUN if [ "$VARIANT" = gpu ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && rm -r /var/lib/apt/lists; \
    fi

# The largest have a layer each, since a machine pulls layers side by side.
COPY trainer/packages.txt /opt/spotrl/
RUN python3 -m venv /opt/venv \
    && if [ "$VARIANT" = cpu ] && [ -n "$CPU_TORCH_INDEX" ]; then \
        pip install --no-deps --index-url "$CPU_TORCH_INDEX" torch; \
    else pip install --no-deps torch; fi
RUN pip install torch
RUN pip install --no-deps tensorflow_cpu
RUN pip install --no-deps ray pyarrow scipy
RUN pip install --requirement /opt/spotrl/packages.txt

FROM ${PACKAGES}

COPY layers/spotrl_contract /opt/spotrl/spotrl_contract
COPY trainer/spotrl_trainer /opt/spotrl/spotrl_trainer

# The coordinator starts only images of its own version. Those built on this one inherit it.
LABEL spotrl.version=0.2.0

# The exec form, so that SageMaker's SIGTERM reaches the supervisor.
ENTRYPOINT ["python", "-Pm", "spotrl_trainer"]
