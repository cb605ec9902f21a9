# `docker compose up` in this folder serves the latest version in ../serving, and each new one as it appears.
# The ports are open to this machine only: TF Serving has no authentication.
services:
  ranker:
    image: tensorflow/serving:2.19.1
    command:
      - --model_config_file=/config/models.config
      # Each call runs alone. With batching, the server joins calls before the model sees them, and one with an
      # empty list or a tensor of the wrong rank fails all the others. To batch callers that you control, add:
      # - --enable_batching=true
      # - --batching_parameters_file=/config/batching.config
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST
    volumes:
      - ../serving:/models/ranker:ro
      - .:/config:ro
