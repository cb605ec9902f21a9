import tfx_pipeline  # noqa: F401  Its settings come before any import of TFX.
