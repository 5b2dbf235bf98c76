"""Record the log density that `fit` samples, in efficient coordinates."""
