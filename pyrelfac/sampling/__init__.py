"""Model-independent MCMC, importance sampling and convergence diagnostics."""
