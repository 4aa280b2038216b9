"""Bayesian matrix factorization models, fitted by Gibbs sampling."""
