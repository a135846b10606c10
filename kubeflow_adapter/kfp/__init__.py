"""The entry point that compiled YAML names. The compiler is in `tfx_on_kfp/`, and plain KFP in `frontends/kfp/`."""
