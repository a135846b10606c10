"""Load a pipeline, bind its parameters, and run its steps."""
