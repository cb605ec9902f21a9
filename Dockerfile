# One image for the steps of a compiled pipeline and for Beam's workers:
#   docker build --platform=linux/amd64 --tag REGISTRY/drem_tf:TAG .
# Add --build-arg CUDA=true for steps that run on NVIDIA GPUs. TFX has wheels for x86-64 only.
# Python and Beam must be the versions that submit the job: those of requirements/tfx-1.21.lock.
FROM --platform=linux/amd64 apache/beam_python3.13_sdk:2.79.0 AS beam
FROM --platform=linux/amd64 python:3.13-trixie

COPY --from=beam /opt/apache/beam /opt/apache/beam

WORKDIR /opt/drem_tf
COPY requirements/tfx-1.21.lock ./
RUN pip install --no-cache-dir 'uv>=0.9,<1' \
 && uv pip install --system --no-cache --no-deps --compile-bytecode --requirements tfx-1.21.lock

ARG CUDA=false
RUN if [ "$CUDA" = true ]; then \
      uv pip install --system --no-cache --constraints tfx-1.21.lock 'tensorflow[and-cuda]'; \
    fi

COPY setup.cfg pyproject.toml README.md LICENSE ./
COPY drem_tf drem_tf
COPY beam beam
COPY tfx_pipeline tfx_pipeline
RUN uv pip install --system --no-cache --no-deps --compile-bytecode .

# A worker may import TensorFlow Transform before drem_tf can choose Keras 3 for it.
ENV TF_USE_LEGACY_KERAS=0
# On Google Cloud the credentials come from the metadata server, which drem_tf otherwise leaves alone.
ENV NO_GCE_CHECK=false
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1

# Beam's runners start this. A pipeline step, or `docker run --entrypoint drem`, replaces it.
ENTRYPOINT ["/opt/apache/beam/boot"]
